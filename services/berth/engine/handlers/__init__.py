"""What each kind of input does to the state."""
