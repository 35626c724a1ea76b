"""Running work on Dask: task graphs, a cluster's failures, and threads.

It is the only package that imports Dask's internals.
"""
