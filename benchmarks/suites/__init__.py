"""Each module has a `run(report)` that measures one family of workloads."""
