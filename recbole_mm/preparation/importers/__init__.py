"""Readers of the files that users bring to `prepare`."""
