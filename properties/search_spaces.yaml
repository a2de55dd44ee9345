# Default search spaces of RecBole's models, in the syntax of a params file. Ours keep theirs in model/<Name>.yaml.

other:  # every model that is trained by gradient and is not listed below
  learning_rate: &rates choice [3e-4, 1e-3, 3e-3, 1e-2]
  weight_decay: &decays choice [0.0, 1e-6, 1e-5]

Pop: {}
Random: {}
ItemKNN:
  k: choice [20, 50, 100, 200, 400]
  shrink: choice [0.0, 10.0, 100.0, 1000.0]
EASE:
  reg_weight: choice [10.0, 30.0, 100.0, 250.0, 500.0, 1000.0, 3000.0]
SLIMElastic:
  alpha: choice [0.001, 0.01, 0.2]
  l1_ratio: choice [0.002, 0.02, 0.2]
ADMMSLIM:
  lambda1: choice [0.1, 1.0, 3.0, 10.0]
  lambda2: choice [20.0, 200.0, 1000.0]
NCEPLRec:
  rank: choice [50, 100, 450]
  beta: choice [0.8, 1.0, 1.3]
  reg_weight: choice [1.0, 100.0, 10000.0]

LightGCN:
  learning_rate: choice [1e-3, 3e-3, 1e-2]
  n_layers: choice [1, 2, 3, 4]
  weight_decay: choice [0.0, 1e-6, 3e-6, 1e-5]
NGCF:
  learning_rate: *rates
  message_dropout: choice [0.0, 0.1, 0.3]
  reg_weight: choice [1e-5, 1e-3]
SGL:
  learning_rate: choice [1e-3, 3e-3]
  ssl_tau: choice [0.2, 0.5, 1.0]
  ssl_weight: choice [0.005, 0.05, 0.5]
  drop_ratio: choice [0.1, 0.3]
NCL:
  learning_rate: choice [1e-3, 3e-3]
  ssl_temp: choice [0.05, 0.1]
  ssl_reg: choice [1e-7, 1e-6]
  num_clusters: choice [100, 1000]
SimpleX:
  learning_rate: *rates
  margin: choice [0.0, 0.5, 0.9]
  negative_weight: choice [1, 10, 50]
NeuMF: &dropout
  learning_rate: *rates
  weight_decay: *decays
  dropout_prob: choice [0.1, 0.3, 0.5]
MultiVAE: *dropout
MultiDAE: *dropout
