"""Recommendations from a run folder. Only numpy is imported up front, RecBole never, and torch to encode new items."""
