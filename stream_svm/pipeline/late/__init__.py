"""The compiled side of the late-label join. Start with rules.py."""
