"""Reads and writes tracks. The docstring of `read.py` lists the steps of reading."""
