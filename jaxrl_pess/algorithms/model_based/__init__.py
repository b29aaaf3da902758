"""CPPO, PS-PO and their baselines (Uehara and Sun)."""
