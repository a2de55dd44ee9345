embedding_size: 64
knn_k: 10
content_weight: 1.0
learning_rate: 1.0e-2

search_space:
  content_weight: choice [0.3, 1.0, 3.0]
