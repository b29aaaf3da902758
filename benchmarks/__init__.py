"""Time the public calls beside what a user would run instead."""
