base: models/resnet34
network: {bottleneck: true, blocks: [3, 8, 36, 3]}
