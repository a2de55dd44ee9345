embedding_size: 64
n_layers: 1
dropout: 0.3
reg_weight: 0.1
cl_weight: 2.0
train_features: false
learning_rate: 1.0e-3
train_neg_sample_args: ~

search_space:
  n_layers: choice [1, 2]
  dropout: choice [0.3, 0.5]
  reg_weight: choice [0.01, 0.1]
