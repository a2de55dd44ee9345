# Amazon Clothing, Shoes and Jewelry, in MMRec's layout and with its split.
about:
  origin: https://drive.google.com/drive/folders/13cBy1EA_saTUuXxVllKgtfci2A09jyaG
  files: [clothing.inter, image_feat.npy, text_feat.npy]
  users: 39387
  items: 23033
  interactions: 278677
