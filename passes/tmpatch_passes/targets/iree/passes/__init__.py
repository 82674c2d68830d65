"""What this target does to the whole function."""
