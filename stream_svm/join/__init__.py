"""Late labels: who waits for whom, and for how long. Start with rules.py."""
