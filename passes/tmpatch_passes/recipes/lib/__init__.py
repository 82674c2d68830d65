"""What the recipes of several families share."""
