"""Where a surface's counts come from: rows, a store, memory, or another surface."""
