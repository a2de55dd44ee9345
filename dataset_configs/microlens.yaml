# MicroLens short videos, in MMRec's layout and with its split.
about:
  origin: https://drive.google.com/drive/folders/14UyTAh_YyDV8vzXteBJiy9jv8TBDK43w
  files: microlens.inter, image_feat.npy and text_feat.npy
