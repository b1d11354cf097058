"""The rules that change w and b."""
