embedding_size: 64           # the width of the id embedding, and of each layer's output
content_size: 256            # a modality that is at least twice this wide is projected to this width
n_ui_layers: 3               # hops on the user-item graph
train_embeddings: false      # true trains ids and preferences, as in the paper; the released code leaves them random
reg_weight: 1.0e-4           # the weight of the L2 penalty
max_steps_per_epoch: 128
learning_rate: 1.0e-3

search_space:
  n_ui_layers: choice [1, 2, 3]
  train_embeddings: choice [false, true]
  learning_rate: choice [5e-4, 3e-3]
