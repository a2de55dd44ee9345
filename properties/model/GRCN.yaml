embedding_size: 64
content_size: 64
n_routing: 0                 # as in the released code; the paper has 3
n_layers: 2
weight_mode: confidence      # confidence | mean | max
confidence_from: receiver    # receiver | sender (the released code)
confidence_init: positive    # positive | random (the released code)
pruning: hard                # hard | soft
fusion_mode: concat          # concat | mean | id
content_hop: true            # the released code's extra hop on the content vectors
reg_weight: 1.0e-3
max_steps_per_epoch: 128
learning_rate: 3.0e-3

search_space:
  n_routing: choice [0, 1, 3]
  reg_weight: choice [1e-3, 1e-1, 1.0]
  learning_rate: choice [1e-3, 3e-3, 1e-2]
