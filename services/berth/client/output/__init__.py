"""What jobs write: its files on a node, and reading it from anywhere."""
