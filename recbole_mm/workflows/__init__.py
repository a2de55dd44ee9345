"""One user task a file."""
