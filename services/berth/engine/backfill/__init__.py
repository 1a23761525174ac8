"""Room that is held for work that has waited long, and what others may do with it meanwhile."""
