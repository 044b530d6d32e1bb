"""From a study file and flags to a checked plan."""
