"""All use of Ray: connecting to it, and running trials, runs, epochs and lists on its workers."""
