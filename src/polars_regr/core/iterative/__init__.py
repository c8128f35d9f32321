"""The solvers that pass over the rows many times: quantile, Huber and GLM fits."""
