"""The public signatures, and the fits of DataFrames, LazyFrames and expressions."""
