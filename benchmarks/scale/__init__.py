"""Failover, shards, long runs and waiting examples: `python -m benchmarks.scale --help`."""
