"""Pass or fail: regressions between two runs, and the acceptance of a cluster."""
