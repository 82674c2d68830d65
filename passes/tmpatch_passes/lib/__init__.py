"""What several families, or a family and a target, share. There are no rules here."""
