# Joint fine-tuning of models/resnet-small; set target.kind.
loss: {kind: aam, scale: 20, margin: 0.15, margin_ramp: [0, 0]}
augment: {probability: 0.6, speeds: [0.9, 1.0, 1.1]}
target: {batch_size: 48}
training:
  steps: 400
  batch_size: 16
  min_frames: 128
  max_frames: 128
  learning_rate: 3e-3
  weight_decay: 0.1
  checkpoint_steps: 100
