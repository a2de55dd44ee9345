"""Search spaces, the trials of a search, and the datasets that many runs share. `cluster` runs the trials."""
