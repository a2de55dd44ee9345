# The defaults are the authors' for Amazon Beauty.
MAX_ITEM_LIST_LENGTH: 50     # the latest events that are read
hidden_size: 64              # the width of an item's and a history's vector
n_layers: 2                  # layers of the transformer
n_heads: 1                   # heads of the attention
inner_size: 256              # the hidden width of the feed-forward network
hidden_act: gelu             # its activation
hidden_dropout_prob: 0.5     # the dropout of the inputs, and of each part of a layer
attn_dropout_prob: 0.5       # the dropout of the attention's weights
layer_norm_eps: 1.0e-12      # added to the variance in a layer norm
initializer_range: 0.02      # the standard deviation of the weights at the start
loss_type: CE                # the cross-entropy of a softmax
n_negatives: ~               # the softmax is over the next item and this many random ones; unset: over all items

alpha: 0.7                   # the filter's share of a layer; the rest is the attention's
c: 5                         # the low frequencies: the constant one, and c // 2 on either side of it
filters_padding: false       # true: padding passes through the layers, as in the authors' code; false: it is zeros, and costs nothing

item_input: ids              # what an item's vector is made of; content passes through UniSRec's item encoder
n_experts: 8                 # content: the experts of that encoder, for each modality
content_dropout_prob: 0.2    # content: the dropout of its input

train_batch_size: 256        # events
learning_rate: 5.0e-4
stopping_step: 10

search_space:
  learning_rate: choice [5e-4, 1e-3]
  alpha: choice [0.1, 0.3, 0.5, 0.7, 0.9]
  c: choice [1, 3, 5, 7, 9]
  n_heads: choice [1, 2, 4]
