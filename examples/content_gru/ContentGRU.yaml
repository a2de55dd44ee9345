train_batch_size: 128        # windows, each of which predicts all its places
