"""Bytes to model and back, with the limits and the error messages."""
