"""What commands print about a finished plan."""
