# Amazon Clothing, Shoes and Jewelry, for the users it shares with Sports and Outdoors, in DisenCDR's layout.
about:
  origin: https://raw.githubusercontent.com/cjx96/DisenCDR/4e6d60bad4d5185c99ab60423b48f87f88aa03a3/dataset
  files: [train.txt, test.txt]
  users: 9928
  items: 39008
  interactions: 95369
  pair: sport_cloth
