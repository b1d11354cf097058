"""Scripts that draw the images in docs/."""
