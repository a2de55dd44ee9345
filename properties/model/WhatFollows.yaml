half_life: 4.0               # an event counts half after so many tenths of the log; unset: all count alike
train_neg_sample_args: ~     # it needs none

search_space:
  half_life: choice [0.25, 1.0, 4.0, 16.0]
