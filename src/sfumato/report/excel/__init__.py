"""The workbooks: cross-tabs and the typing tool."""
