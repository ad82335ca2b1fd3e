"""What a cluster is, one module for each family."""
