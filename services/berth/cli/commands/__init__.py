"""One module for each subcommand, named after it."""
