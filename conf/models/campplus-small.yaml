# A narrow, shallow CAM++, for two cores and a few hours of speech.
base: training/small
network: {kind: campplus, channels: 8, growth_rate: 16, dense_layers: [4, 8, 6], embedding_dim: 128}
training: {steps: 2000}
