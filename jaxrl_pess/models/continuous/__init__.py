"""Model classes on continuous states."""
