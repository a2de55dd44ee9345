# MovieLens 100K as it ships with RecBole (Harper and Konstan 2015).
modality_columns:
  title: movie_title
  genre: class

FREEDOM:
  learning_rate: 1.0e-2
  stopping_step: 10
