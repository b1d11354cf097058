"""Late labels: the examples that wait, and what each event does to them. Start with rules.py."""
