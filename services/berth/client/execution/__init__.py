"""What a downstream system does: it starts each admission once, and reports on it."""
