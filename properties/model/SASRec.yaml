MAX_ITEM_LIST_LENGTH: 50     # the latest events that are read
hidden_size: 64              # the width of an item's and a history's vector
n_layers: 2                  # layers of the transformer
n_heads: 2                   # heads of the attention
inner_size: 256              # the hidden width of the feed-forward network
hidden_act: gelu             # its activation
hidden_dropout_prob: 0.5     # the dropout of the inputs, and of each part of a layer
attn_dropout_prob: 0.5       # the dropout of the attention's weights
layer_norm_eps: 1.0e-12      # added to the variance in a layer norm
initializer_range: 0.02      # the standard deviation of the weights at the start
loss_type: CE                # the cross-entropy of a softmax
n_negatives: ~               # the softmax is over the next item and this many random ones; unset: over all items

item_input: ids              # what an item's vector is made of; content passes through UniSRec's item encoder
n_experts: 8                 # content: the experts of that encoder, for each modality
content_dropout_prob: 0.2    # content: the dropout of its input

train_batch_size: 128        # windows, each of which predicts all its places
stopping_step: 10

search_space:
  learning_rate: choice [3e-4, 1e-3, 3e-3]
  hidden_dropout_prob: choice [0.2, 0.5]
  attn_dropout_prob: choice [0.2, 0.5]
