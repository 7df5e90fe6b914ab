"""Models of many fits: a second stage, above the scans."""
