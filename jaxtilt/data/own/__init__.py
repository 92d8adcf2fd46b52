"""Reading the user's own files."""
