"""Bytes to models: one reader a format, chosen by content."""
