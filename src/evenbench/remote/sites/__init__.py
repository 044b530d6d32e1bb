"""Runs a study elsewhere: ships it, starts the ordinary engine there, and brings the records back."""
