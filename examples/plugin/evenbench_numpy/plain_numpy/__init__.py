"""Runs as `evenbench.runners.plain_numpy`, so no other runner's folder may have this name."""
