# Fine-tuning of a published model on a small corpus. Set training.steps to about ten epochs.
loss: {kind: aam, scale: 32, margin: 0.2, margin_ramp: [0, 0]}
augment: {probability: 0.6, speeds: [1.0]}
training:
  steps: 1000
  batch_size: 32
  min_frames: 300
  max_frames: 300
  optimiser: sgd
  learning_rate: 5e-5
  weight_decay: 1e-4
  checkpoint_steps: 100
