"""Confusion matrices on a grid, and at scattered points."""
