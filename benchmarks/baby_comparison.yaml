# The settings of the comparison in docs/results.md. Each model's were chosen on validation.
eval_step: 2
stopping_step: 5

ItemKNN: {shrink: 1000.0}
BPR: {learning_rate: 3.0e-3, weight_decay: 1.0e-5}
LightGCN: {learning_rate: 1.0e-2, weight_decay: 3.0e-6}
FREEDOM: {learning_rate: 3.0e-3}
