"""The daemon: shards, their commits, and who runs which. See docs/guarantees.md."""
