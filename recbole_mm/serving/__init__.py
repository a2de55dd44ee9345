"""A request in, lists out: the user's own ids, their events, filters and reasons. `bundle` does the ranking."""
