"""From a user's own files, or a published dataset, to a dataset folder."""
