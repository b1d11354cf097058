"""The kinds of row, which are stored, and the groups of terms that the learners tell apart."""

STANDARD, KNOT, MAGNITUDE = range(5, 8)
"""Derived from a number. The tokens' own kinds come before them."""
TENANT = 8
"""A value of the `--per` field. Its weight is that tenant's own bias."""
CROSS, OWN, GRID = range(9, 12)
"""Products: of a `--cross`, of a tenant with a term, and of `--interactions`."""

PLAIN, DETAIL, GRIDDED = range(3)
