"""The policy: events and a time go in, decisions come out."""
