half_life: 0.25              # of popularity, in tenths of the log's events; unset: no decay
own_half_life: 4.0           # the same, of the user's own events
train_neg_sample_args: ~

search_space:
  half_life: choice [0.02, 0.06, 0.25, 1.0]
  own_half_life: choice [0.25, 1.0, 4.0, 16.0]
