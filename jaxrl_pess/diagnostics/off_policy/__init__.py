"""A policy's value, and bounds on it, from a log."""
