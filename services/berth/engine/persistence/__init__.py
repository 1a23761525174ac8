"""The engine's state as stored facts, and back."""
