"""The track table, and the array code that works on it. Nothing here reads a file."""
