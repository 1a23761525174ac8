"""The front door: the HTTP API and the page, for callers who are known by name."""
