embedding_size: 64
n_layers: 1
dropout: 0.3
reg_weight: 0.1
cl_weight: 2.0
train_features: true         # constant features cost it a tenth of its recall on Last.fm
max_steps_per_epoch: 128
learning_rate: 1.0e-3
train_neg_sample_args: ~

search_space:
  n_layers: choice [1, 2]
  dropout: choice [0.3, 0.5]
  reg_weight: choice [0.01, 0.1]
