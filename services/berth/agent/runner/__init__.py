"""Runs `payload.command` for the pods that are placed on this node."""
