"""What a producer does: it sends requests, and waits for its work."""
