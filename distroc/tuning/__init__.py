"""The best operating point with no surface, and evidence that it holds on new data."""
