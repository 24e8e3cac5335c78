# For two cores and a few hours of speech.
features: {base: features/fbank80, num_mel_bins: 64, subtract_mean: true}
loss: {kind: aam, scale: 20, margin: 0.15}
augment: {probability: 0.6, speeds: [0.9, 1.0, 1.1]}
training:
  steps: 3000
  batch_size: 64
  min_frames: 128
  max_frames: 128
  learning_rate: 4e-3
  weight_decay: 0.1
  checkpoint_steps: 200
