"""Options that several commands take, and reading their values."""
