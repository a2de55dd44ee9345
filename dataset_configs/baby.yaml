# Amazon Baby, in MMRec's layout and with its split.
about:
  origin: https://drive.google.com/drive/folders/13cBy1EA_saTUuXxVllKgtfci2A09jyaG
  files: [baby.inter, image_feat.npy, text_feat.npy]
  users: 19445
  items: 7050
  interactions: 160792
