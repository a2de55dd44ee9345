"""RecBole's `Dataset` as we read and split it, its domains and its loaders."""

import recbole  # installs the plugin, which imports this package, before any of it is half imported
