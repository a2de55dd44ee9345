"""The run folder: writing it, reopening it, and its identity."""
