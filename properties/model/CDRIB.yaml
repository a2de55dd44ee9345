# The released code's values follow in brackets where they differ.
embedding_size: 64           # the width of each layer [128]
n_layers: 1                  # layers of each encoder [3]
dropout: 0.3                 # in the encoders
beta: 1.5                    # the weight of the users' KL against the items'
kl_weight: 0.1               # the weight of all KL terms [1]
cl_weight: 1.0               # the weight of the critic's loss
in_domain: true              # whether a shared user's latent also predicts its own domain, as in the paper [false]
reconstruction: expected     # the cross-entropy's expectation in closed form, or a sample of it [sampled]
init_std: 0.3                # the first deviation of the embeddings [1]
embedding_gain: 5            # the embeddings learn this many times as fast as the layers [1]
train_batch_size: 4096       # [1024]
max_steps_per_epoch: 128
learning_rate: 3.0e-3        # [1e-3]
weight_decay: 1.0e-5         # [5e-4]
epochs: 100
stopping_step: 8

search_space:
  n_layers: choice [1, 2]
  kl_weight: choice [0.03, 0.1, 1.0]
  weight_decay: choice [1e-5, 1e-4]
