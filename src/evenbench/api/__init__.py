"""The Python API. `evenbench` exports its names, and the command line calls the same functions."""
