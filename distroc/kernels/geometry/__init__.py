"""Dominance and mixtures among points of recalls."""
