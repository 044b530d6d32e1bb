"""The load generator for OpenAI-compatible servers.

Its workers start for every load, so the modules that they import keep clear of NumPy and pydantic.
"""
