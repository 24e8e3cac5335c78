# A narrow ResNet14, for two cores and a few hours of speech.
base: training/small
network: {kind: resnet, channels: 16, blocks: [1, 1, 2, 2], embedding_dim: 128}
