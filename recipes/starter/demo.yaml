# Sized for a minute on two cores.
sounds: {simulated_rooms: 32}
extractors:
  xvector:
    network: {width: 96, pooled_width: 192, embedding_dim: 48}
    training: {steps: 400, batch_size: 32, min_frames: 100, max_frames: 150, checkpoint_steps: 50}
