embedding_size: 64           # the width of a user's and an item's vector
n_ui_layers: 2               # hops on the user-item graph
n_mm_layers: 1               # hops on the item graph
knn_k: 10                    # each item's neighbours by content, in each modality
knn_weights: one             # a neighbour's edge weighs 1, as released, or max(cosine, 0)
modality_weights: ~          # unset: image 0.1 and text 0.9 for exactly those two, else equal
dropout: 0.8                 # the share of user-item edges that an epoch leaves out
reg_weight: 1.0e-3           # the weight of the modality loss
train_features: false        # whether the feature tables are trained too, as in the released code
max_steps_per_epoch: 128
learning_rate: 1.0e-3

search_space:
  dropout: choice [0.5, 0.8, 0.9]
  reg_weight: choice [0.0, 1e-4, 1e-3]
  learning_rate: choice [1e-3, 3e-3]
