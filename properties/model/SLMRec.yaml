embedding_size: 64           # the width of a user's and an item's vector
n_ui_layers: 3               # hops on the user-item graph
temperature: 0.2             # of the main loss
ssl_alpha: 0.05              # the weight of the alignment task
ssl_temp: 0.5                # the temperature of the alignment task
train_neg_sample_args: ~     # the batch's other items are the negatives
max_steps_per_epoch: 128
learning_rate: 5.0e-3
weight_decay: 1.0e-4

search_space:
  ssl_alpha: choice [0.01, 0.1, 1.0]
  temperature: choice [0.1, 0.2]
  learning_rate: choice [1e-3, 1e-2]
