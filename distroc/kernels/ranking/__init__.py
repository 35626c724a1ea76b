"""Sums over sorted scores, and assignments of tuples."""
