PYTHON ?= python3
# An editable install has no use for the hook that compiles, or for the packages that it needs.
export HATCH_BUILD_NO_HOOKS = true
INSTALL = .venv/bin/python -m pip install --quiet --no-compile --constraint constraints.txt --editable

.PHONY: demo test simulation fuzz campaign promotion backlog replicated upgrade debezium floors lint install bench

demo: .venv/.product
	.venv/bin/stream-svm demo $(ARGS)

# Compiling first saves every worker from doing so. With NUMBA_BOUNDSCHECK=1, every index is checked.
test: .venv/.dev
	.venv/bin/stream-svm compile
	.venv/bin/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

# Real daemons on the in-memory log, with faults injected at every call.
simulation: .venv/.dev
	.venv/bin/python -m tests.faults.simulation 10000

# Damaged record batches and JSON, read with every index checked.
fuzz: .venv/.dev
	.venv/bin/python -m tests.log.fuzz 100000
	NUMBA_BOUNDSCHECK=1 .venv/bin/python -m tests.messages.fuzz 1000000

# Real daemons on real Kafka, with 200 faults and an audit of the topics.
campaign: .venv/.dev
	.venv/bin/python -m tests.faults.campaign --faults 200 $(ARGS)

# A fork, a comparison and a promotion with kill -9, with and without shards and on both clients.
promotion: .venv/.dev
	.venv/bin/pytest tests/faults/promotion.py $(ARGS)

# Each release, taken from git, runs on real Kafka and this tree takes over.
upgrade: .venv/.dev
	.venv/bin/pytest tests/compatibility/upgrade.py $(ARGS)

# Three million examples on 48 partitions, with their labels on 48 more.
backlog: .venv/.dev
	BACKLOG_EXAMPLES=3000000 .venv/bin/pytest tests/service/test_time.py -k 48_partitions --timeout 1500 $(ARGS)

# The fraud pipeline on three brokers: a leader is killed, an input is truncated, and trims are timed.
replicated: .venv/.dev
	.venv/bin/python -m tests.faults.campaign --fraud --only kill --only kill_leader --only unclean_election --only watch_trims

# The daemon with PostgreSQL (Debian's postgresql), Kafka Connect, Debezium and Apicurio Registry.
debezium: .venv/.dev
	.venv/bin/pytest tests/connect/debezium.py tests/connect/apicurio.py $(ARGS)

# The tests that lean on libraries, with the lowest versions that pyproject.toml allows.
floors:
	$(PYTHON) -m venv --clear .venv-floors
	$(PYTHON) tests/floors.py > .venv-floors/floors.txt
	.venv-floors/bin/pip install --quiet --constraint .venv-floors/floors.txt --editable '.[all,dev]'
	NUMBA_CACHE_DIR=.venv-floors/numba .venv-floors/bin/pytest $(ARGS) tests/messages tests/files \
		tests/cli tests/test_export.py tests/test_sklearn.py tests/web/test_routes.py \
		tests/log/test_batches.py tests/log/test_contract.py tests/log/test_settings.py \
		tests/log/test_msk.py

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

install: .venv/.product

bench: .venv/.bench
	.venv/bin/python -m benchmarks.speed $(ARGS)

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | .venv/bin/python
	$(INSTALL) .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | .venv/bin/python
	$(INSTALL) '.[dev]'
	touch $@

.venv/.bench: pyproject.toml constraints.txt | .venv/bin/python
	$(INSTALL) '.[dev,bench]'
	touch $@
