embedding_size: 64           # the width of a user's and an item's vector
n_ui_layers: 2               # hops of the ids on the user-item graph
n_mm_layers: 2               # hops of the content on the user-item graph
n_hyper_layer: 1             # rounds through the hyperedges
hyper_num: 4                 # hyperedges in each modality
keep_rate: 0.5               # the share of memberships in hyperedges that a step keeps
alpha: 0.3                   # the weight of the global vectors
temperature: 0.2             # of the memberships and of the contrastive loss
cl_weight: 1.0e-4            # the weight of the contrastive loss
reg_weight: 1.0e-6           # the weight of the penalty on the batch's norms
max_steps_per_epoch: 128
learning_rate: 1.0e-3

search_space:
  hyper_num: choice [4, 64]
  alpha: choice [0.2, 0.6]
  cl_weight: choice [0.0, 1e-4]
