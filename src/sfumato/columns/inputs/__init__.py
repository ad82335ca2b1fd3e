"""The containers that users hold, and how options name their rows and columns."""
