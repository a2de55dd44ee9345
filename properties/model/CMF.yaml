embedding_size: 64           # the width of a user's and an item's vector
alpha: 0.5                   # the source's share of the loss
source_reg: 0.0              # the weight of the penalty on the norms of the source's rows
target_reg: 0.0              # the same for the target
learning_rate: 1.0e-2
decay_per_row: 0.85
stopping_step: 10

search_space:
  alpha: choice [0.3, 0.5, 0.7]
  decay_per_row: choice [0.3, 0.85, 1.5]
