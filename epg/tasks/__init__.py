"""Task families, and adapters for any Gymnasium environment."""
