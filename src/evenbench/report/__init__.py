"""Show plans, progress and results. What depends on the jobs' shape is asked of its `View`."""
