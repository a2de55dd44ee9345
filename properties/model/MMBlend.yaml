first_stage: ~               # sequence | graph; unset: sequence where histories have an order
embedding_size: 128          # the width of a user's and an item's vector
knn_k: 10                    # each item's neighbours by content, in each modality
modality_weights: ~          # of those neighbours; unset: image 0.1 and text 0.9 for exactly those two, else equal
content_weight: 1.0          # the weight of content in an item's vector; 0 leaves content to the second stage
n_negatives: ~               # the random items that a positive is ranked among; unset: 512 (sequence) or 128 (graph)
popular_share: ~             # the share of those that are drawn by popularity; unset: chosen for the data

history_length: 64           # sequence: the latest events that a user's vector is made of
score_scale: 12.0            # sequence: a score is this times a cosine
id_dropout: 0.2              # sequence: the share of items that have their content alone in a step
history_dropout: 0.15        # sequence: the share of a history's coordinates that a step drops

n_layers: ~                  # graph: hops between users and items; unset: 3, but 7 on sparse data and 1 on large, dense data
user_table: false            # graph: true gives users embeddings of their own, which are no function of their history
history_gain: ~              # graph: scales a user's vector; unset: 1, or more where items have many users
hide_batch: true             # graph: a step leaves out the interactions that it predicts
n_links: 30                  # graph: for each item, the items that users most often have with it
link_weight: ~               # graph: the weight of the links; unset: chosen on validation; 0 leaves a plain dot product
domain_balance: 0.5          # graph: of two joined domains, 0 weighs all rows alike and 1 both domains; unset: negatives come from both
averaging: 0.98              # graph: the share of the moving average that a step keeps

second_stage: true
learner: adamw
train_neg_sample_args: ~     # it draws its own
epochs: ~                    # unset: chosen for the data, like all that follow
eval_step: ~
stopping_step: ~
learning_rate: ~
weight_decay: ~
train_batch_size: ~
batch_by_user: ~

search_space:
  weight_decay: choice [0.1, 0.3, 0.6, 1.0]
  content_weight: choice [0.3, 1.0]
  embedding_size: choice [128, 256]
