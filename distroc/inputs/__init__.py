"""Scores and the file readers."""
