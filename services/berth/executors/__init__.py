"""Executors for systems that run work elsewhere, and keep their own list of it."""
