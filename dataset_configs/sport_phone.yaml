# Two Amazon categories with the same users, in DisenCDR's layout and with its split.
about:
  origin: https://github.com/cjx96/DisenCDR/tree/main/dataset
  files: train.txt and test.txt, and the same for the folder phone_sport beside it,

source_domain:
  dataset: sport_phone
target_domain:
  dataset: phone_sport
