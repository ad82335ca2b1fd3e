"""Fixed steps that take encoded rows to the coordinates in which they are clustered."""
