"""The simple models that a sceptic asks for, and RecBole's sequential ones."""
