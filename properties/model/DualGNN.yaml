embedding_size: 64           # the width of a node's vector in one modality
n_layers: 2                  # hops on the user-item graph
user_k: 40                   # each user's neighbours, by the items that they share
reg_weight: 1.0e-3           # the weight of the L2 penalty
max_steps_per_epoch: 128
learning_rate: 1.0e-3

search_space:
  reg_weight: choice [1e-3, 1e-1]
  learning_rate: choice [1e-4, 1e-3, 1e-2]
