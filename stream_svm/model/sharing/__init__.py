"""How shards learn one model: each publishes what it learns, and merges what the others do."""
