"""The quota tree's arithmetic."""
