"""Descent, branch and bound, and the skeleton's ties and greedy picks."""
