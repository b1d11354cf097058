"""Tables, their index, and the forms in which they are stored. See docs/formats.md."""
