"""From the cells of a table to rows of tracks. `tables.py` is the entry point."""
