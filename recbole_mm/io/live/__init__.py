"""A folder of runs, such as `live`, and which of them is to be served."""
