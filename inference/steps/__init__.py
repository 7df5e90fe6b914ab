"""One PyMC step method per file, and the parts that they share."""
