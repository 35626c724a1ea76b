"""`OperatingPoint`: a rule with its goal and its results, its file, and its uncertainty."""
