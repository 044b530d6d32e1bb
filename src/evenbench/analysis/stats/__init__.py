"""Intervals and verdicts, for paired rounds and for separate runs."""
