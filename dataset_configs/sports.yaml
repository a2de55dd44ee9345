# Amazon Sports and Outdoors, in MMRec's layout and with its split.
about:
  origin: https://drive.google.com/drive/folders/13cBy1EA_saTUuXxVllKgtfci2A09jyaG
  files: [sports.inter, image_feat.npy, text_feat.npy]
  users: 35598
  items: 18357
  interactions: 296337
