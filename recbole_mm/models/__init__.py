"""The contract, and one file a model. Tensors go in and tensors come out; no model touches a file."""

import recbole  # installs the plugin, which imports this package, before any of it is half imported
