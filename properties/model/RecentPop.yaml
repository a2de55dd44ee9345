half_life: 0.25              # of popularity, in tenths of the log's events; unset: no decay
train_neg_sample_args: ~

search_space:
  half_life: choice [0.02, 0.06, 0.25, 1.0, 4.0]
