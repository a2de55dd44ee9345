"""One file a model. Tensors go in and tensors come out; no model touches a file."""

import recbole  # noqa: F401  (installs the plugin, which imports the models, before any of them is half imported)
