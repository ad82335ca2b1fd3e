"""What cells of text stand for: numbers, dates, levels in order, ticks and gaps."""
