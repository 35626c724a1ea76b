"""Turns the user's input into one checked table of rows.

`Scores` takes these steps, each in one module:

1. `alignment` lines up labelled input, and `containers` takes it apart into data and names.
2. `classes` finds the classes, and `columns` matches the names of score columns to them.
3. `rows` converts all columns into `Rows`: at once, or for Dask input in each of its `shards`.
4. `plausibility` refuses scores whose values deny how they were read.

To give each row a new column, write its reader in `readers`, and add its keyword to `Scores` (and
to `unlabelled`, if decisions need it). Its user then finds it in `rows.columns`.
"""
