# MicroLens short videos, in MMRec's layout and with its split.
about:
  origin: https://drive.google.com/drive/folders/14UyTAh_YyDV8vzXteBJiy9jv8TBDK43w
  files: [microlens.inter, image_feat.npy, text_feat.npy]
  users: 98129
  items: 17228
  interactions: 705174
