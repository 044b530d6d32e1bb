"""Reads other programs' training logs and serving results."""
