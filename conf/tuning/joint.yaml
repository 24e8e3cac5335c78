# Joint fine-tuning on source and target speech; set target.kind. The paper does not give its schedule.
loss: {kind: aam, scale: 32, margin: 0.2, margin_ramp: [0, 0], sub_centres: 3, top_k: 5}
augment: {probability: 0.6, speeds: [0.9, 1.0, 1.1]}
target: {batch_size: 128}
training:
  steps: 70000
  batch_size: 128
  min_frames: 200
  max_frames: 200
  optimiser: sgd
  learning_rate: 0.01
  final_rate: 1e-4
  decay: exponential
  weight_decay: 1e-4
  checkpoint_steps: 5000
  compile: true
