"""Getting rows to the solvers: batches, sources and the passes of a fit."""
