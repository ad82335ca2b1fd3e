"""Fitted maps from encoded rows to the coordinates in which they are clustered."""
