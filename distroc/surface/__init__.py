"""Surfaces: how they are counted, stored and queried."""
