"""Reading the decisions, and looking back through a topic."""
