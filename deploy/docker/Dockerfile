# From the repository's root: docker build -f deploy/docker/Dockerfile -t stream-svm:0.3.0 .
FROM python:3.11.13-slim-bookworm AS base

FROM base AS build
COPY . /src
# The wheel needs no machine code of its own, because all of it is compiled below.
ENV HATCH_BUILD_NO_HOOKS=true
RUN python -m venv /opt/stream-svm \
    && /opt/stream-svm/bin/pip install --no-cache-dir --constraint /src/constraints.txt '/src[all]'

FROM base
COPY --from=build /opt/stream-svm /opt/stream-svm

# numba files compiled code under the CPU it was made for. Naming one CPU, here and at run time,
# makes the code compiled below serve on every machine.
ARG CPU=generic
ENV PATH=/opt/stream-svm/bin:$PATH \
    NUMBA_CPU_NAME=$CPU \
    NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/var/cache/stream-svm \
    STREAM_SVM_STATE_DIR=/var/lib/stream-svm

# The daemon's user fills the cache. Any user can read it.
# Any user can make a folder for waiting examples, which only that user can then read.
RUN useradd --uid 10001 --user-group --no-create-home stream-svm \
    && install -d -o stream-svm -g stream-svm /var/cache/stream-svm \
    && install -d -m 1777 /var/lib/stream-svm
USER 10001:10001
RUN stream-svm compile

VOLUME /var/lib/stream-svm
EXPOSE 8000
ENTRYPOINT ["stream-svm"]
CMD ["run"]
