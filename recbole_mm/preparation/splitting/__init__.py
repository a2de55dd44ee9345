"""Splitting a log into training, validation and test."""
