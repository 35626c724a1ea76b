"""Questions to a surface: its best point, its front and its volume."""
