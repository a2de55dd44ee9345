n_ui_layers: 3               # hops on the user-item graph
image_knn_k: ~               # each item's neighbours by image; unset: knn_k
text_knn_k: ~                # the same for text
dropout_rate: 0.0            # of the preferences for each view
reg_weight: 1.0e-5           # the weight of the L2 penalty

search_space:
  n_ui_layers: choice [3, 4]
  knn_k: choice [10, 20, 40]
  dropout_rate: choice [0.0, 0.1]
