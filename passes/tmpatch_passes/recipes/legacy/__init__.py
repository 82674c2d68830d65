"""Recipes for ops that the standard has dropped."""
