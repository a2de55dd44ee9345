"""Every patch of RecBole, and nothing else."""

import recbole  # installs the plugin, which imports this package, before any of it is half imported
