"""The codebook that users edit, which `columns.codebook` holds as entries.

- `declarations` reads and checks its lines, and `guesses` writes what was decided as such lines.
- `edits` compares the two, and makes an `Entry` for each column on which they disagree.
- `in_reader` and `in_fit` read the table again with those entries.
- `later_wave` maps a later file's names and wording to a model's.
- `relabelling` renames and merges the answers in a column's cells.
"""
