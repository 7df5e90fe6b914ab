"""The Potts distribution on any graph."""
