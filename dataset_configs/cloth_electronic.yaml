# Amazon Clothing, Shoes and Jewelry, for the users it shares with Electronics, in DisenCDR's layout.
about:
  origin: https://raw.githubusercontent.com/cjx96/DisenCDR/4e6d60bad4d5185c99ab60423b48f87f88aa03a3/dataset
  files: [train.txt, test.txt]
  users: 15761
  items: 48781
  interactions: 133609
  pair: electronic_cloth
