embedding_size: 128
n_layers: 3
knn_k: 10
modality_weights: ~          # unset: image 0.1 and text 0.9 for exactly those two, else equal
content_weight: 1.0
dropout: 0.4                 # the share of user-item edges that a step leaves out
hide_batch: true             # a step also leaves out the interactions that it predicts
n_negatives: 64
averaging: 0.98              # the share of the moving average that a step keeps
learner: adamw
learning_rate: 1.0e-2
weight_decay: 1.0
train_batch_size: 256
max_steps_per_epoch: 14
train_neg_sample_args: ~     # it draws its own
stopping_step: 8

search_space:
  weight_decay: choice [0.3, 1.0, 1.5]
  content_weight: choice [0.3, 1.0]
  n_layers: choice [2, 3, 4]
