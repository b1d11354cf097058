"""Commands that change a stored model from outside the daemon."""
