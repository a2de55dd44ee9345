embedding_size: 64           # the width of a node's vector in one modality
n_ui_layers: 2               # hops on the user-item graph
n_mm_layers: 1               # hops on the item graph
knn_k: 10                    # each item's neighbours by content, in each modality
modality_weights: ~          # unset: image 0.1 and text 0.9 for exactly those two, else equal
keep_rate: 0.3               # the share of user-item edges in an epoch's principal graph
dropout: 0.2                 # the share of a vector's entries that a contrasted view loses
temperature: 0.2             # of the contrastive loss
reg_weight: 0.0              # the weight of the contrastive loss
train_features: false        # whether the feature tables are trained too, as in the released code
max_steps_per_epoch: 128
learning_rate: 5.0e-3
lr_decay: [0.96, 50]

search_space:
  reg_weight: choice [0.0, 0.01, 0.1]
  dropout: choice [0.1, 0.3]
  learning_rate: choice [1e-3, 5e-3]
