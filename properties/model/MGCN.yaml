embedding_size: 64           # the width of a user's and an item's vector
n_ui_layers: 2               # hops on the user-item graph
n_mm_layers: 1               # hops on the item graph
knn_k: 10                    # each item's neighbours by content, in each modality
reg_weight: 1.0e-4           # the weight of the L2 penalty
cl_weight: 1.0e-2            # the weight of the contrastive loss
temperature: 0.2             # of the contrastive loss
train_features: false        # whether the feature tables are trained too, as in MMRec
max_steps_per_epoch: 128
learning_rate: 1.0e-3
lr_decay: [0.96, 50]

search_space:
  cl_weight: choice [1e-3, 1e-2, 1e-1]
  knn_k: choice [10, 20]
  learning_rate: choice [1e-3, 3e-3]
