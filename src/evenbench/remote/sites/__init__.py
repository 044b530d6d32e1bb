"""Run a study elsewhere: ship it, start the ordinary engine there, and bring the records back."""
