"""Comparing models: what is trained on each dataset, the further studies of a paper, and the report."""
