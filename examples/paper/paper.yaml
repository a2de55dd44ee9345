# The experiments of a small paper, on two genres of the MovieLens 100K that comes with RecBole:
#   recbole-mm compare --experiment=examples/paper/paper.yaml
datasets:
  Comedies: {dataset: ml-100k, items_with: {class: [Comedy]}}
  Thrillers: {dataset: ml-100k, items_with: {class: [Thriller]}}
models: [BPR, VBPR, FREEDOM, ../content_mf/content_mf.py:ContentMF]
reference: FREEDOM
seeds: [1, 2]

settings:
  metrics: [Recall, NDCG, Novelty, Diversity]
  topk: [10]
  learning_rate: 0.01
  epochs: 60
  stopping_step: 5

variants:
  without content: {model: ContentMF, content_weight: 0}
  without pruning: {dropout: 0}

sensitivity:
  - {model: ContentMF, knn_k: [3, 10, 30]}
  - {model: ContentMF, content_weight: [0.3, 1.0], embedding_size: [16, 64]}

new_items: 0.2
missing_modalities:
  title: [0.5]
