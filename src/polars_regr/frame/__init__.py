"""Between Polars columns and NumPy arrays: finding, checking, converting and grouping them."""
