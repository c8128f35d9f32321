"""Bases, which turn input columns into terms, and the design that strings them together."""
