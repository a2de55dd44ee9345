"""Recommendations from a run folder. Nothing here imports RecBole or torch, and only numpy is imported up front."""
