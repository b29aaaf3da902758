"""Logs and models from tables."""
