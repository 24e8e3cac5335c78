base: models/resnet34
network: {kind: res2net, blocks: [3, 4, 23, 3]}
