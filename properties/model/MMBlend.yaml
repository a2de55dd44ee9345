embedding_size: 128          # the width of a user's and an item's vector
n_layers: ~                  # hops on the user-item graph; unset: 3, but 7 on sparse data and 1 on large, dense data
user_table: false            # true: users have embeddings of their own, and are no function of their history
knn_k: 10                    # each item's neighbours by content, in each modality
modality_weights: ~          # unset: image 0.1 and text 0.9 for exactly those two, else equal
content_weight: 1.0          # the weight of the content graph; 0 leaves content to the second stage
history_gain: ~              # scales a user's vector; unset: 1, or more where items have many users
hide_batch: true             # a step's graph leaves out the interactions that it predicts
n_negatives: 128             # the random items that a positive is ranked among in training
popular_share: ~             # the share of those that are drawn by popularity; unset: 0, or 0.5 on large, dense data
n_links: 30                  # for each item, the items that users most often have with it
link_weight: ~               # the weight of the links; unset: chosen on validation; 0 leaves a plain dot product
domain_balance: 0.5          # of two joined domains, 0 weighs all rows alike and 1 both domains; unset: negatives come from both
averaging: 0.98              # the share of the moving average that a step keeps
second_stage: true
learner: adamw
learning_rate: 2.0e-2
weight_decay: 0.6
train_batch_size: 256
max_steps_per_epoch: 14
train_neg_sample_args: ~     # it draws its own
stopping_step: 10

search_space:
  weight_decay: choice [0.3, 0.6, 1.0]
  content_weight: choice [0.3, 1.0]
  n_layers: choice [3, 7]
