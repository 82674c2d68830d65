"""The options, and the stages from a file to a result."""
