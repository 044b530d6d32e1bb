"""Versions of the user's project: found in git, checked out into the cache, installed, and proved to have run."""
