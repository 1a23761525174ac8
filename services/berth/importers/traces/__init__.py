"""Jobs and nodes to play, from traces, generator files and files of events."""
