"""The history index of a pool, kept up to date."""
