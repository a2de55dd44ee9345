# Amazon Electronics, for the users it shares with Cell Phones and Accessories, in DisenCDR's layout.
about:
  origin: https://raw.githubusercontent.com/cjx96/DisenCDR/4e6d60bad4d5185c99ab60423b48f87f88aa03a3/dataset
  files: [train.txt, test.txt]
  users: 3325
  items: 38706
  interactions: 118114
  pair: phone_electronic

source_domain:
  dataset: electronic_phone
target_domain:
  dataset: phone_electronic
