"""From tokens to the sparse vector x: each feature's row, and its value. Start with encoder.py."""
