"""A pool's config from Berth's own files and from Kueue's manifests."""
