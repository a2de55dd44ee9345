"""All that adapts RecBole, and the only package that touches its private members."""

import recbole  # noqa: F401  (installs the plugin, which imports this package, before any of it is half imported)
