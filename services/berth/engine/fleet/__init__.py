"""Nodes, what is free on them, and where pods go."""
