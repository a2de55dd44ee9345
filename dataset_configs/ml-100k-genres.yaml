# RecBole's bundled MovieLens 100K, cut into two domains: dramas, and all other films.
source_domain:
  dataset: ml-100k
  items_with: {class: [Drama]}
target_domain:
  dataset: ml-100k
  items_without: {class: [Drama]}
