"""From file to file: batches, and the names of their outputs."""
