"""The mixture models that give the default method its probabilities, and the choice among them."""
