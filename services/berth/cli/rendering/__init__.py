"""What commands print, and how it is worded."""
