"""How shards learn one model."""
