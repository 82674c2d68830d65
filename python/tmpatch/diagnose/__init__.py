"""Tools that find out what goes wrong with a model."""
