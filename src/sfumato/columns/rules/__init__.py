"""The rules that guess how each column is meant. `sequence` lists them in order."""
