"""The model's arrays, and their stored forms. See docs/formats.md."""
