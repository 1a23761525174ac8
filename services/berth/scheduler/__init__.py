"""The scheduler service: the engine in a shell that reads inputs and commits what it decides."""
