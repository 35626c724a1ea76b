"""Files in and out: scores, costs, features and decisions."""
