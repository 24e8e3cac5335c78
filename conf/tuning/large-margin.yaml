# Stage II of Chen et al. (VoxSRC 2022): 6 s crops and a wide margin, for five epochs of VoxCeleb2.
loss: {kind: aam, scale: 32, margin: 0.5, margin_ramp: [0, 0], sub_centres: 3}
augment: {probability: 0.6, speeds: [1.0]}
training:
  steps: 85000
  batch_size: 64
  min_frames: 600
  max_frames: 600
  optimiser: sgd
  learning_rate: 1e-4
  final_rate: 2.5e-5
  decay: exponential
  warmup: 0
  weight_decay: 1e-4
  checkpoint_steps: 5000
  compile: true
