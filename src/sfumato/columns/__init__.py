"""From a user's table to blocks and back: column kinds, vocabularies, scales."""
