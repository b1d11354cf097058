"""What watches the scores: probabilities, flags, losses, ranking and drift. Start with monitor.py.

Nothing here changes a weight.
"""
