# Amazon Baby, in MMRec's layout and with its split.
about:
  origin: https://drive.google.com/drive/folders/13cBy1EA_saTUuXxVllKgtfci2A09jyaG
  files: baby.inter, image_feat.npy and text_feat.npy
