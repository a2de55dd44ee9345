embedding_size: 128          # the width of a user's and an item's vector
reg_weight: 30.0             # the weight of the L2 penalty
alpha: 15.0                  # how much a pair's events raise its confidence
half_life: 4.0               # of an event's weight, in tenths of the log's events; unset: no decay
iterations: 15               # rounds of alternating least squares
train_neg_sample_args: ~

search_space:
  alpha: choice [5.0, 15.0, 50.0]
  reg_weight: choice [3.0, 30.0, 100.0]
  half_life: choice [0.25, 1.0, 4.0]
