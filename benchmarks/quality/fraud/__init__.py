"""The fraud command beside peers with hand-built features: `python -m benchmarks.quality.fraud`."""
