"""Fits as Altair charts."""
