# Amazon Sports and Outdoors, for the users it shares with Cell Phones and Accessories, in DisenCDR's layout.
about:
  origin: https://raw.githubusercontent.com/cjx96/DisenCDR/4e6d60bad4d5185c99ab60423b48f87f88aa03a3/dataset
  files: [train.txt, test.txt]
  users: 4998
  items: 20845
  interactions: 54256
  pair: phone_sport

source_domain:
  dataset: sport_phone
target_domain:
  dataset: phone_sport
