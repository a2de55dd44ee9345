# Defaults for every model. They override RecBole's, and are overridden by the model's and the dataset's.

seed: 999                    # the seed of training; it never changes the split
nproc: 1                     # processes that train together, each on a GPU or on its share of the cores
epochs: 1000                 # the most epochs that are trained
stopping_step: 20            # validations without a new best after which training ends, unless the score is climbing
watched_users: ~             # each epoch is judged on this many of validation's users, and only the chosen one on all
train_batch_size: 2048       # rows in a training step
max_steps_per_epoch: ~       # the batch grows to keep to this many steps; setting train_batch_size alone turns it off
batch_by_user: false         # a batch holds all rows of some users, in place of random rows
negatives_from: trained      # trained | all: the items that training draws negatives from
second_stage: false          # rank the best items again with a small scorer that is fitted on validation
decay_per_row: 0.0           # this over the number of training rows adds to weight_decay, so that one value fits any size
lr_decay: ~                  # [factor, epochs]: the learning rate falls by that factor over that many epochs; linear: to 0 by the last step

modalities: ~                # the modalities to use; unset: all that the folder has
modality_columns: {}         # modality -> column of the .item file
modality_files: {}           # modality -> a .npy file of the folder, whatever its name
extra_feature_rows: ~        # first | last: where a matrix in MMRec's layout has rows that belong to no item
float_precision: auto        # auto | float32; auto: a CPU that has bfloat16 uses it for some large products, as Runs lists
missing_modalities: {}       # modality -> the share of items that lose it; split_seed chooses them
shuffle_modalities: false    # hand each item another item's content, to test whether content helps

source_domain: ~             # the first of two domains: {dataset: NAME, and any data settings of its own}
target_domain: ~             # the second domain, in the same form
user_link_file_path: ~       # a table of source_user_id and target_user_id; unset: equal ids are one person
domain: joined               # what a single-domain model trains on: joined | source | target
cold_start_share: ~          # split by holding out this share of the shared users, half from each domain
separate_modalities: ~       # modalities whose vectors have one width in both domains, but come from two encoders
items_with: ~                # {column of .item: [tokens]}: keep only the items that have one of the tokens
items_without: ~             # the same form: keep only the items that have none of the tokens

inter_file_name: ~           # the file of interactions; unset: <dataset>.inter
inter_splitting_label: x_label # the column that holds each row's split: 0 train, 1 valid, 2 test
rework_split_files: false    # true: filters and eval_args.split also apply to the files of benchmark_filename

eval_args:
  split: auto                # the files' own split if they have one, else {RS: [0.8, 0.1, 0.1]}
  group_by: user             # user | none: whether each user's rows are split on their own
  order: RO                  # RO | TO: rows are split in random order, or in the order of time
  mode: full                 # full | uniN | popN | labeled: rank all items, N sampled negatives a positive, or the labelled rows
split_seed: 2020             # the seed of a random split; the default gives RecBole's default split
new_item_share: ~            # split by holding out this share of the items, which are ranked among themselves
valid_share: 0.03            # the share of training that becomes validation when the files' split has none
holdout: both                # both | valid | test | none: the splits that are not trained on
exact_epochs: ~              # whether holdout=none trains exactly `epochs`; unset: if the two were given together
protocol: recbole            # recbole | paper | time: the rules of evaluation
question: ~                  # next_period | next_event: what validation and the test predict; unset: chosen for the data
metrics: [Recall, NDCG]      # any of RecBole's metrics, Novelty or Diversity
topk: [10, 20]               # the cut-offs of the metrics
valid_metric: ~              # the metric that chooses the epoch; unset: the first metric at the largest cut-off
max_valid_users: 50000       # validation ranks a fixed sample of this many users
max_test_users: 100000       # the same for the test, whose figures then come with standard errors
max_next_events: 20000       # the same for a log's next events
is_of_format_2: false        # true in runs of formats 1 and 2, which keep their rules for ties, long histories and requests
metric_decimal_place: 6      # decimals in a result

user_inter_num_interval: ~   # keep the users with this many interactions, as in "[5,inf)"
item_inter_num_interval: ~   # the same for items
