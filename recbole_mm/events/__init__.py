"""Histories, the clock, item-to-item tables and top-k, as plain arrays. Users and items are numbered from 0."""
