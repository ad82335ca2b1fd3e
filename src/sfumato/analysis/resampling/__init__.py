"""Refits on subsamples: the stability of clusters, and the comparison of solutions."""
