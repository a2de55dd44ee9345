embedding_size: 64           # the width of each layer
n_layers: 2                  # hops on each domain's graph
lambda_source: 0.8           # how much of its own vector a shared user keeps in the source
lambda_target: 0.8           # the same in the target
drop_rate: 0.3               # the dropout after each hop
connect_way: concat          # how the layers are joined
reg_weight: 1.0e-3           # the weight of the penalty on the batch's norms
max_steps_per_epoch: 128
learning_rate: 3.0e-3
stopping_step: 10

search_space:
  n_layers: choice [1, 2, 3]
  drop_rate: choice [0.1, 0.3]
  learning_rate: choice [1e-3, 3e-3]
