"""Runs a plan's trials and writes their records."""
