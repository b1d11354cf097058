"""From an example's raw features to named tokens. Nothing here knows of weights."""
