# Defaults for any two-domain dataset.
protocol: paper
metrics: [Hit, NDCG]
topk: [10]
