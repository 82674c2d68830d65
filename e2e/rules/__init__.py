"""Numeric tests, in a file for each family of rules."""
