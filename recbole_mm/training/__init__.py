"""The epoch loop, checkpoints, memory and processes."""

import recbole  # installs the plugin, which imports this package, before any of it is half imported
