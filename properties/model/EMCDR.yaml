embedding_size: 64           # the width of a user's and an item's vector
latent_factor_model: BPR     # the loss of the factors; MF is the squared error
factor_epochs: 30            # first epochs, which train the factors; the later ones train the maps
mapping_function: non_linear # of the map between a person's two vectors
mlp_hidden_size: [128]       # the hidden layers of a map that is not linear
mapped_users: cold           # those without a row in the domain; shared: all who have one in the other, as RecBole-CDR
reg_weight: 1.0e-2           # the weight of the penalty on the batch's norms
learning_rate: 1.0e-2
decay_per_row: 0.85
stopping_step: 5

search_space:
  factor_epochs: choice [10, 30, 100]
  decay_per_row: choice [0.3, 0.85]
  mapping_function: choice ['linear', 'non_linear']
