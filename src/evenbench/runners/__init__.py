"""Contender definitions, adapters and locks: one folder per framework.

Adapters run inside the contender's environment, so they import nothing of the harness.
"""
