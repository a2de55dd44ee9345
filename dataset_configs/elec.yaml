# Amazon Electronics, in MMRec's layout and with its split.
about:
  origin: https://drive.google.com/drive/folders/13cBy1EA_saTUuXxVllKgtfci2A09jyaG
  files: [elec.inter, image_feat.npy, text_feat.npy]
  users: 192403
  items: 63001
  interactions: 1689188
