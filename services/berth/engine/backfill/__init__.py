"""Room that is held for work that has waited long, and who may use it meanwhile."""
