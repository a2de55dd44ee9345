# The comparison on Last.fm 2K in docs/models.md. MMRec was run with the same two modalities and settings.
modalities: [audio, text]
learning_rate: 5.0e-3
stopping_step: 10
epochs: 60
