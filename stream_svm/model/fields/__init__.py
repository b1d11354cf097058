"""The health of each field of the input. See docs/fields.md."""
