"""Figures about a fit: goodness, standard errors, tests and noise."""
