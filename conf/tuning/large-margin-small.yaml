# Large-margin fine-tuning of models/resnet-small.
loss: {kind: aam, scale: 20, margin: 0.3, margin_ramp: [0, 0]}
augment: {probability: 0.6, speeds: [0.9, 1.0, 1.1]}
training:
  steps: 200
  batch_size: 48
  min_frames: 320
  max_frames: 320
  learning_rate: 4e-4
  weight_decay: 0.1
  checkpoint_steps: 50
