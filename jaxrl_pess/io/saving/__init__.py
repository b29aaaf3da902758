"""Policies and tables to files."""
