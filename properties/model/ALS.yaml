embedding_size: 128
reg_weight: 30.0
alpha: 15.0
half_life: 4.0               # in tenths of the log's events; unset: no decay
iterations: 15
train_neg_sample_args: ~

search_space:
  alpha: choice [5.0, 15.0, 50.0]
  reg_weight: choice [3.0, 30.0, 100.0]
  half_life: choice [0.25, 1.0, 4.0]
