"""Model selection: the number of clusters, and whether they are real."""
