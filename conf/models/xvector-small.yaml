# A narrow x-vector network, for two cores and a few hours of speech.
features: {base: features/mfcc30, kind: fbank, num_mel_bins: 64}
network: {width: 256, pooled_width: 768, embedding_dim: 128}
loss: {kind: aam, scale: 20, margin: 0.15}
augment: {probability: 0.6, speeds: [0.9, 1.0, 1.1]}
training:
  steps: 3000
  batch_size: 64
  min_frames: 100
  max_frames: 160
  learning_rate: 4e-3
  weight_decay: 0.1
  checkpoint_steps: 200
