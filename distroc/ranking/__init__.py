"""Measures that depend only on the order of the scores: AUCs, ROC curves and the VUS.

Each takes the same three steps, in memory or on Dask:

1. A function such as `class_columns` takes the `Column`s to rank out of the table of rows.
2. `Ranking.summarise` cuts each column into rising ranges of values, and summarises each range:
   as `Wins` for an area, or as `Steps` for a curve.
3. The summaries of a column's ranges are joined, from the lowest to the highest.

A measure of each slice is a `SliceStatistic`, which `SlicedRanking` applies. Large slices take
those same steps, and small ones are handled many at a time.
"""
