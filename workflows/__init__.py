"""Scan-to-report pipelines, cohorts and the command line."""
