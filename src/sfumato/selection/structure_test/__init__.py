"""The test for cluster structure, and its null models."""
