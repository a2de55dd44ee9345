"""The outputs of a comparison, made from its finished runs. `writing.write_report` makes all of them."""
