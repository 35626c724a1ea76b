"""`Scores` and what it is made of: labels, kinds of score, checked rows and their shards."""
