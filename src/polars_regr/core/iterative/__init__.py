"""What the solvers that pass over the rows many times have in common."""
