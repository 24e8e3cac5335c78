# Stage I of Chen et al. (VoxSRC 2022), for a GPU and VoxCeleb2. The schedule is WeSpeaker's: 150 epochs.
features: {base: features/fbank80, subtract_mean: true}
loss: {kind: aam, scale: 32, margin: 0.2, margin_ramp: [0.13, 0.27], sub_centres: 3, top_k: 5}
augment: {probability: 0.6, speeds: [0.9, 1.0, 1.1]}
training:
  steps: 1280000
  batch_size: 128
  min_frames: 200
  max_frames: 200
  optimiser: sgd
  learning_rate: 0.2
  final_rate: 1e-4
  decay: exponential
  warmup: 0.04
  weight_decay: 1e-4
  checkpoint_steps: 8000
  averaged_checkpoints: 10
  compile: true
