# Amazon Cell Phones and Accessories, for the users it shares with Electronics, in DisenCDR's layout.
about:
  origin: https://raw.githubusercontent.com/cjx96/DisenCDR/4e6d60bad4d5185c99ab60423b48f87f88aa03a3/dataset
  files: [train.txt, test.txt]
  users: 3325
  items: 17709
  interactions: 52966
  pair: electronic_phone
