embedding_size: 64           # the width of a user's and an item's vector
n_layers: 1                  # hops on the user-item graph
dropout: 0.3                 # of the copy that the predictor must match
reg_weight: 0.1              # the weight of the penalty on the embeddings' norms
cl_weight: 2.0               # the weight of the modalities' contrastive losses
train_features: true         # whether the feature tables are trained too
max_steps_per_epoch: 128
learning_rate: 1.0e-3
train_neg_sample_args: ~

search_space:
  n_layers: choice [1, 2]
  dropout: choice [0.3, 0.5]
  reg_weight: choice [0.01, 0.1]
