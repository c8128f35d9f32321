"""Fits as Parquet files."""
