# The network of Snyder et al. (ICASSP 2018) at full size, for a GPU and a corpus like VoxCeleb2.
features: {base: features/mfcc30}
network: {width: 512, pooled_width: 1500, embedding_dim: 512}
loss: {kind: softmax}
augment: {probability: 0.6}
training: {steps: 300000, batch_size: 128, min_frames: 200, max_frames: 400, checkpoint_steps: 2000}
