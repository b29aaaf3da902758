"""Is a policy better than the logger? What held-out episodes can show, and on which assumptions."""
