"""The differential sweep."""
