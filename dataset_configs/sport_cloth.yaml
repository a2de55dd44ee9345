# Amazon Sports and Outdoors, for the users it shares with Clothing, Shoes and Jewelry, in DisenCDR's layout.
about:
  origin: https://raw.githubusercontent.com/cjx96/DisenCDR/4e6d60bad4d5185c99ab60423b48f87f88aa03a3/dataset
  files: [train.txt, test.txt]
  users: 9928
  items: 30796
  interactions: 100938
  pair: cloth_sport

source_domain:
  dataset: sport_cloth
target_domain:
  dataset: cloth_sport
