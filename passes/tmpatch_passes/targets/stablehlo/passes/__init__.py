"""What this target wants of a whole function."""
