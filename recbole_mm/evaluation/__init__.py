"""Queries, ranking and metrics."""

import recbole  # installs the plugin, which imports this package, before any of it is half imported
