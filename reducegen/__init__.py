"""reducegen."""
