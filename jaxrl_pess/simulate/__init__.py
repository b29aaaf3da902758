"""Logs and values drawn from a known problem."""
