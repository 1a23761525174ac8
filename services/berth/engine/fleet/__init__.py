"""The nodes: their room, the index over them, placement, and their health."""
