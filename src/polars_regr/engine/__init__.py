"""Getting rows to the core: batches, sources and the passes of a fit."""
