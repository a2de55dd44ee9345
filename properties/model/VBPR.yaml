embedding_size: 64           # the width of the item's own factors, and of its content factors
reg_weight: 1.0              # the weight of the penalty on the batch's norms
max_steps_per_epoch: 128
learning_rate: 1.0e-3
decay_per_row: 0.6

search_space:
  reg_weight: choice [1e-2, 1e-1, 1.0, 2.0]
  decay_per_row: choice [0.0, 0.6, 1.5]
