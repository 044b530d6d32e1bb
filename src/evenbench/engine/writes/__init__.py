"""Keeps what a training trial writes away from the user's files, and from other trials."""
