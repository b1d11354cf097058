"""How a process comes to own a shard. Start with takeover.py."""
