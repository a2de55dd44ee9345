"""The formats in which users bring tables."""
