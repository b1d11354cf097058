"""The adapter on kafka-python, a client in pure Python."""
