"""The layers of settings, and what each setting does."""

import recbole  # installs the plugin, which imports this package, before any of it is half imported
