"""The one solver: membership rules, iteration, seeding, search and column weights."""
