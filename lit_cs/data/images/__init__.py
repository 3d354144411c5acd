"""Images: your own files, and the standard sets."""
