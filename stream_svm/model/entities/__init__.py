"""The recent past of each card, user or address, as features. Start with history.py."""
