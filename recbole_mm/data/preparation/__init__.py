"""The steps of `prepare`: from imported rows to a dataset folder and its summary."""
