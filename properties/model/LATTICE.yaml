embedding_size: 64
content_size: 64
n_ui_layers: 2               # 0 gives the paper's matrix-factorisation variant
n_mm_layers: 1
knn_k: 10
lambda_coeff: 0.9            # the share of the initial graph
reg_weight: 1.0e-3
train_features: false
max_steps_per_epoch: 128
learning_rate: 1.0e-3
lr_decay: [0.96, 50]

search_space:
  reg_weight: choice [0.0, 1e-4, 1e-3]
  learning_rate: choice [5e-4, 1e-3, 5e-3]
