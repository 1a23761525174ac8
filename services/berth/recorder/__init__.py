"""The recorder service: it keeps the summaries up to date, and serves the live page."""
