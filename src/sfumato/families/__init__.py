"""Cluster families: each defines a distance, an E step and an M step."""
