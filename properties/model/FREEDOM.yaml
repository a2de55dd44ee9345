embedding_size: 64
n_ui_layers: 2
n_mm_layers: 1
knn_k: 10
knn_weights: one             # one | cosine
modality_weights: ~          # unset: image 0.1 and text 0.9 for exactly those two, else equal
dropout: 0.8                 # the share of user-item edges that an epoch leaves out
reg_weight: 1.0e-3           # the weight of the modality loss
train_features: false
max_steps_per_epoch: 128
learning_rate: 1.0e-3

search_space:
  dropout: choice [0.5, 0.8, 0.9]
  reg_weight: choice [0.0, 1e-4, 1e-3]
  learning_rate: choice [1e-3, 3e-3]
