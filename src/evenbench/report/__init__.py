"""Shows plans, progress and results."""
