"""Answers requests for what this node's pods have written."""
