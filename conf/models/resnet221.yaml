base: models/resnet34
network: {bottleneck: true, blocks: [6, 16, 48, 3]}
