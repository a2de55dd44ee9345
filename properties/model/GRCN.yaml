embedding_size: 64           # the width of the id embeddings
content_size: 64             # the width to which content is projected
n_routing: 0                 # rounds of routing; 0 is the released code's behaviour, and the paper has 3
n_layers: 2                  # hops on the weighted graph
weight_mode: confidence      # how the modalities' scores of an edge become its weight
confidence_from: receiver    # whose confidence scales an edge; the released code takes the sender's
confidence_init: positive    # confidences start at 0.5, or at random signs as in the released code
pruning: hard                # hard cuts the edges of negative weight, and soft keeps them
fusion_mode: concat          # how id and content vectors are joined for the score; id leaves content out
content_hop: true            # the released code's extra hop on the content vectors
reg_weight: 1.0e-3           # the weight of the L2 penalty
max_steps_per_epoch: 128
learning_rate: 3.0e-3

search_space:
  n_routing: choice [0, 1, 3]
  reg_weight: choice [1e-3, 1e-1, 1.0]
  learning_rate: choice [1e-3, 3e-3, 1e-2]
