"""Storage for encoded rows, each kind behind the same two products."""
