"""Holds the backend against PyTorch's OpInfo database. `python -m tests.python.opinfo --help` tells how to run it."""
