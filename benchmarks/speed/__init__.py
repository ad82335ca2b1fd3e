"""Time and memory of every path, beside the fastest peer in the same run."""
