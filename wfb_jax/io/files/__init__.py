"""From a path to bytes and cells: directories, archives, compression and delimited text."""
