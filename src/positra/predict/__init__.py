"""Models of outcome, and their honest validation."""
