embedding_size: 64           # the width of a user's and an item's vector
content_size: 64             # the width to which content is projected
n_ui_layers: 2               # hops on the user-item graph; 0 gives the paper's matrix-factorisation variant
n_mm_layers: 1               # hops on the item graph
knn_k: 10                    # each item's neighbours by content, in each modality
lambda_coeff: 0.9            # the share of the initial graph
reg_weight: 1.0e-3           # the weight of the L2 penalty
train_features: false        # whether the feature tables are trained too, as in MMRec
max_steps_per_epoch: 128
learning_rate: 1.0e-3
lr_decay: [0.96, 50]

search_space:
  reg_weight: choice [0.0, 1e-4, 1e-3]
  learning_rate: choice [5e-4, 1e-3, 5e-3]
