"""`berth executor nomad`: each admitted attempt is one batch job."""
