"""What a model tells of itself. Nothing here changes a weight."""
