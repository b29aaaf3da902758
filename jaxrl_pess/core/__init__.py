"""The types that everything shares, and exact computation in a known model."""
