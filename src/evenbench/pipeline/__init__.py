"""Take a plan through its trials to a finished run, on this machine."""
