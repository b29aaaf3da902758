"""Ways to learn a policy from a log, and `solve`, which runs them."""
