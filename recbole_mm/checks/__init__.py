"""The tests that every model must pass, for our models and for a user's."""
