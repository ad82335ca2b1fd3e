"""Each question by cluster, with significance tests."""
