"""Recipes for the standard's ops."""
