reg_weight: ~                # the weight of the L2 penalty; unset: three times the popularity of the average interaction's item, and at least 50
max_items: 12000             # it is fitted among this many recently popular items; memory is 8 bytes times the square
n_links: 300                 # the weights that each item keeps
half_life: 4.0               # of an event's weight, in tenths of the log's events; unset: no decay
train_neg_sample_args: ~

search_space:
  reg_weight: choice [10.0, 50.0, 250.0, 1000.0]
  half_life: choice [None, 1.0, 4.0]
