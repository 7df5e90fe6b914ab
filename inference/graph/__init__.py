"""Which terms of a model's density touch which variable, and in what form."""
