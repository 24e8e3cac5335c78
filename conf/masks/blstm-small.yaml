# A narrow mask network, for two cores. It never meets a scene twice, so it needs no dropout.
network: {lstm: 96, width: 192, dropout: 0}
training: {steps: 1000, batch_size: 12, microphones: 1, seconds: 2.5, learning_rate: 5e-3, checkpoint_steps: 100}
