"""The same arithmetic in less time."""
