"""Files that people bring: configs, manifests, events, generator files and traces."""
