network: {splices: [[-4, -3, -2, -1, 0, 1, 2, 3, 4], [0], [0]], width: 320, bottleneck: 96}
training: {steps: 1000, utterances: 48, chunks: 48, learning_rate: 4e-3, weight_decay: 0.1, checkpoint_steps: 250}
