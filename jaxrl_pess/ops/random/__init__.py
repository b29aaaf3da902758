"""Samplers that draw in bulk."""
