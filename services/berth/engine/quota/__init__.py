"""Who owns what, who uses it, and the shares that follow."""
