"""The fraud command with millions of payments waiting. See docs/sizing.md."""
