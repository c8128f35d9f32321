"""Fits, and the verbs that turn them into columns."""
