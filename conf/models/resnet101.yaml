base: models/resnet34
network: {bottleneck: true, blocks: [3, 4, 23, 3]}
