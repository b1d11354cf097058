"""Compiles the kernel into NUMBA_CACHE_DIR while the image is built."""

from stream_svm.options import Patience
from stream_svm.service.config import Plan
from stream_svm.service.warm_up import warm_up
from stream_svm.state.names import Names

# Late labels and a second shard call compiled functions of their own.
warm_up(
    Plan(
        names=Names("warm-up"),
        inputs=("examples",),
        output="predictions",
        patience=Patience(wait_ms=1000),
        shards=2,
    )
)
