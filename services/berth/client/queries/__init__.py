"""Questions about a pool, on its bus or through a server."""
