# Amazon Electronics, for the users it shares with Clothing, Shoes and Jewelry, in DisenCDR's layout.
about:
  origin: https://raw.githubusercontent.com/cjx96/DisenCDR/4e6d60bad4d5185c99ab60423b48f87f88aa03a3/dataset
  files: [train.txt, test.txt]
  users: 15761
  items: 51447
  interactions: 224689
  pair: cloth_electronic

source_domain:
  dataset: electronic_cloth
target_domain:
  dataset: cloth_electronic
