"""`batch`, and the runtime that spreads its chunks over cores or devices."""
