"""Joins a loop that a library owns to `trial`: one module per library.

They run inside the contender's environment, so they import nothing of the harness.
"""
