# The released code's values follow in brackets where they differ.
embedding_size: 128          # the width of each latent
n_layers: 2                  # layers of each encoder
dropout: 0.3                 # in the encoders
beta: 0.9                    # the share of the shared latent's KL that pulls it to each domain's guess, not to the prior
kl_weight: 4.0               # the weight of all KL terms [1]
kl_ramp_epochs: 40           # the weight grows in proportion to the epoch until this one [1]
reconstruction: expected     # the cross-entropy's expectation in closed form, or a sample of it [sampled]
init_std: 0.3                # the first deviation of the embeddings [1]
embedding_gain: 20           # the embeddings learn this many times as fast as the layers [1]
warmup_epochs: 3             # first epochs, which train only the parts specific to a domain [9]
noisy_warmup: false          # whether the warm-up has noise and KL terms [true]
use_shared: true             # false removes the shared latent, and with it all transfer
max_steps_per_epoch: 128
learning_rate: 2.0e-3        # [1e-3]
lr_decay: [0.5, 25]          # [none]
train_batch_size: 4096       # [1024]
epochs: 30                   # [50]
stopping_step: 8

search_space:
  beta: choice [0.5, 0.9]
  dropout: choice [0.1, 0.3]
  kl_weight: choice [2.0, 4.0, 8.0]
  embedding_gain: choice [5, 20]
