"""Fitted value iteration: PEVI and its baselines (Jin, Yang and Wang)."""
