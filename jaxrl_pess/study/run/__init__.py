"""Compute a plan in chunks, here or on a cluster, and keep them in a folder."""
