"""Figures about a fit: goodness, standard errors and noise."""
