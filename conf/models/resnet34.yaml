# The wider networks have network.channels=64.
base: training/voxsrc
network: {kind: resnet, channels: 32, blocks: [3, 4, 6, 3], embedding_dim: 256}
