"""Oracles, comparison, trials and the sweep."""
