"""Search spaces, trials, the entries of a comparison, and Ray."""
