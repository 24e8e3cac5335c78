# Sized for two cores and a few hours of speech.
copies: {copies: 2, speeds: [0.9, 1.0, 1.1]}
extractors:
  xvector: {base: models/xvector-small}
uai:
  uai: {steps: 600, batch_size: 256, width: 256, optimiser: muon}
mask_rooms: 200
masks:
  bce: {base: masks/blstm-small}
  mse: {base: masks/blstm-small, loss: mse, recorded: true, training: {steps: 200, batch_size: 3, microphones: 4}}
systems:  # The extractor knows its few speakers by heart, so their pairs are easy, and long training overfits.
  dplda: {backend: {pairs: {steps: 500}}}
  nplda-bce: {backend: {pairs: {steps: 400, noise: 0.6}}}
  nplda-softdcf: {backend: {pairs: {steps: 400, noise: 0.6, sharpness: 1}}}
  nplda-softdcf-noaug: {backend: {pairs: {steps: 400, noise: 0.6, sharpness: 1}}}
probes:
  classifier: {steps: 300, learning_rate: 2e-3, layers: 2, width: 128, patience: 4}
metrics: {draws: 200}
