"""The rules that change w and b. They see a sparse vector x and its label, and nothing else.

Start with loss.py and pegasos.py. The default learner is ensemble.py. docs/mathematics.md has
the same steps in the same notation.
"""
