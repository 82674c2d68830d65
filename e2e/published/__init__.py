"""Published models at full size. Opt-in: `python -m e2e.published`."""
