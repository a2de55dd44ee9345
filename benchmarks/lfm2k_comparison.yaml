# Last.fm 2K beside MMRec, which ran with the same two modalities and settings.
modalities: [audio, text]
learning_rate: 5.0e-3
stopping_step: 10
epochs: 60
