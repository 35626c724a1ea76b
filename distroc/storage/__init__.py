"""Zarr stores that survive a killed run: locations, leases, tilings and blocks."""
