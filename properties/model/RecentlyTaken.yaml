train_neg_sample_args: ~     # it needs none

search_space: {}
