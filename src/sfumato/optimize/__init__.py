"""Fitting a family's parameters: EM, initialisation, restarts and the genetic searches."""
