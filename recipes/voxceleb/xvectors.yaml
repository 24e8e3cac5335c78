# Only the x-vector and i-vector systems.
systems:
  resnet-cosine: null
  resnet-asnorm: null
  resnet-lmft: null
  resnet-qmf: null
  resnet-plda: null
  ecapa-qmf: null
  ecapa-plda: null
fusions: {fusion: null, fusion-average: null}
