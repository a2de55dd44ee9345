n_mm_layers: 1               # hops on the item graph
knn_k: 10                    # each item's neighbours by content, in each modality
modality_weights: ~          # unset: image 0.1 and text 0.9 for exactly those two, else equal
