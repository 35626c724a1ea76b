"""Searches for the offsets of least loss. They know only log scores and linear forms."""
