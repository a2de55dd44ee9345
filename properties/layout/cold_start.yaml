# Defaults for a split that cold_start_share makes.
eval_args:
  mode: uni999
