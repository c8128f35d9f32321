"""Fits as text, HTML and charts."""
