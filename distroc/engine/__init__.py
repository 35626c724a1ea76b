"""Task graphs, tilings and resumable Zarr stores."""
