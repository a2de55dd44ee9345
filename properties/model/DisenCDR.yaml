embedding_size: 128
n_layers: 2
dropout: 0.3
beta: 0.9
kl_weight: 1.0
reconstruction: expected     # expected | sampled (the released code)
init_std: 1.0
warmup_epochs: 9
use_shared: true             # false removes the shared latent, and with it all transfer
learning_rate: 1.0e-3
train_batch_size: 1024
epochs: 50

search_space:
  beta: choice [0.5, 0.9]
  dropout: choice [0.1, 0.3]
  kl_weight: choice [0.3, 1.0, 3.0]
  learning_rate: choice [1e-3, 3e-3]
