# The mask network of Heymann et al. (ICASSP 2016) at full size, for a GPU.
network: {lstm: 256, width: 513, dropout: 0.5}
training: {steps: 50000, batch_size: 16, microphones: 4, seconds: 4}
