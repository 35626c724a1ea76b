"""Curves of two classes, with their areas and their resamples."""
