"""Choosing a penalty: folds, grids and held-out errors."""
