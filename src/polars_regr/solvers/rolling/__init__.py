"""Least squares in moving windows, in constant time per window and without subtracting."""
