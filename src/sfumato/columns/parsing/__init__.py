"""From text to numbers, dates, labels and words."""
