"""Inference from a mixture: its estimates, and its relation to other columns."""
