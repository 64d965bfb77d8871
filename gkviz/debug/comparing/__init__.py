"""Finding the first value that differs between two runs."""
