"""Tensors that are on a card already, read there. Only facts about columns reach the host."""
