"""Solvers that pass over the rows again and again."""
