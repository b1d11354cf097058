"""From raw features to a sparse vector: bytes, then named tokens, then rows and values."""
