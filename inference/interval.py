"""The credible interval that every table and map reports."""

INTERVAL = (0.05, 0.95)
