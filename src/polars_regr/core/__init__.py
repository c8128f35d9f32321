"""Arrays in, arrays out. Nothing here imports Polars; per-group arrays put the group first."""
