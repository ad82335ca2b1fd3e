"""Cells of survey exports that do not mean what they say. Files and frames share these rules."""
