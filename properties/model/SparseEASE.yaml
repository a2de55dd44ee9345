reg_weight: ~                # unset: three times the popularity of the average interaction's item
max_items: 12000             # memory is 8 bytes times its square
n_links: 300
half_life: 4.0               # in tenths of the log's events; unset: no decay
train_neg_sample_args: ~

search_space:
  reg_weight: choice [10.0, 50.0, 250.0, 1000.0]
  half_life: choice [None, 1.0, 4.0]
