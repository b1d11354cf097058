"""What compiled code stands on: numba's set-up, vectors, and reading MessagePack."""
