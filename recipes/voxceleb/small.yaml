# Sized for two cores and a few hours of speech.
copies: {copies: 2, speeds: [0.9, 1.0, 1.1]}
extractors:
  xvector: {base: models/xvector-small}
  xvector-noaug: {base: models/xvector-small, augment: {probability: 0, speeds: [1.0]}}
  resnet: {base: models/resnet-small}
  ecapa: {base: models/ecapa-small}
tuned:
  resnet-lmft: {base: tuning/large-margin-small, start: resnet}
calibration: {held_out: 0.1}
ivectors:
  ivector: {base: ivectors/small}
  ivector-kaldi: {base: ivectors/kaldi-small}
systems:
  ivector-plda-kaldi: {extractor: ivector-kaldi, backend: {base: backends/plda}, augment_backend: false}
  ivector-plda: {backend: {lda_dim: 0}, normalise: {norm: as, top: 100}}
  resnet-asnorm: {normalise: {top: 100}}
  resnet-lmft: {normalise: {top: 100}}
  resnet-qmf: {normalise: {top: 100}}
  ecapa-qmf: {normalise: {top: 100}}
  # With so few training speakers, PLDA still adds to a margin loss.
  resnet-plda: {extractor: resnet-lmft, backend: {lda_dim: 0}, normalise: {top: 100}}
  ecapa-plda: {extractor: ecapa, backend: {lda_dim: 0}, normalise: {top: 100}}
fusions:
  fusion: {systems: [resnet-qmf, ecapa-qmf, resnet-plda, ecapa-plda]}
  # The x-vector network has seen the held-out speakers, so no weight can be fitted for it.
  fusion-average: {systems: [xvector-plda-asnorm, resnet-plda, ecapa-plda], method: average}
