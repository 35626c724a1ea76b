"""A threshold for each label, where a row may have several labels."""
