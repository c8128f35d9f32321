"""Local polynomial regression, for many groups at once."""
