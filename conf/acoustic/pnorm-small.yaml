base: acoustic/pnorm
network: {width: 128, pnorm_group: 3}
training: {steps: 800, utterances: 48, chunk_frames: 48, learning_rate: 4e-3, weight_decay: 0.1, checkpoint_steps: 200}
