"""The model file, and its upgrades."""
