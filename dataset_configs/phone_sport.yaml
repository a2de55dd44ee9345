# Amazon Cell Phones and Accessories, for the users it shares with Sports and Outdoors, in DisenCDR's layout.
about:
  origin: https://raw.githubusercontent.com/cjx96/DisenCDR/4e6d60bad4d5185c99ab60423b48f87f88aa03a3/dataset
  files: [train.txt, test.txt]
  users: 4998
  items: 13655
  interactions: 46445
  pair: sport_phone
