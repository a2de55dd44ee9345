embedding_size: 64
n_ui_layers: 2
n_mm_layers: 1
knn_k: 10
reg_weight: 1.0e-4
cl_weight: 1.0e-2
temperature: 0.2
train_features: false
max_steps_per_epoch: 128
learning_rate: 1.0e-3
lr_decay: [0.96, 50]

search_space:
  cl_weight: choice [1e-3, 1e-2, 1e-1]
  knn_k: choice [10, 20]
  learning_rate: choice [1e-3, 3e-3]
