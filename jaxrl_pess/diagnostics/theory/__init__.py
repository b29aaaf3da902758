"""The quantities in both papers' theorems, in a known model."""
