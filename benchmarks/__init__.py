"""The cases of `scripts/bench`, and what they share."""
