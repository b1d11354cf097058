"""One running shard, from fetch to commit. Start with shard.py."""
