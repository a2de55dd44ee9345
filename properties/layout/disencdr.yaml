# Defaults for a pair of folders in DisenCDR's layout.
eval_args:
  mode: uni999
