"""Tables in many files, or too large for memory, read piece by piece."""
