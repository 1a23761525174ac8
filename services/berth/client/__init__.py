"""What producers and downstream systems use. `berth` exports the public part."""
