# The seven systems of Chen et al. (VoxSRC 2022), track 1, and their fusion. Add the lists as corpus.voxsrc.
extractors:
  s1: {base: models/resnet34, network: {pooling: mqmha, channels: 64}}
  s2: {base: models/resnet101, network: {pooling: mqmha}}
  s3: {base: models/resnet101, network: {pooling: mqmha, channels: 64}}
  s4: {base: models/resnet152, network: {pooling: mqmha}}
  s5: {base: models/resnet221, network: {pooling: mqmha}}
  s6: {base: models/resnet152}
  s7: {base: models/res2net101}
tuned:
  s1-lmft: {base: tuning/large-margin, start: s1}
  s2-lmft: {base: tuning/large-margin, start: s2}
  s3-lmft: {base: tuning/large-margin, start: s3}
  s4-lmft: {base: tuning/large-margin, start: s4}
  s5-lmft: {base: tuning/large-margin, start: s5}
  s6-lmft: {base: tuning/large-margin, start: s6}
  s7-lmft: {base: tuning/large-margin, start: s7}
systems:
  base: systems/none
  s1: {base: systems/qmf, extractor: s1-lmft}
  s2: {base: systems/qmf, extractor: s2-lmft}
  s3: {base: systems/qmf, extractor: s3-lmft}
  s4: {base: systems/qmf, extractor: s4-lmft}
  s5: {base: systems/qmf, extractor: s5-lmft}
  s6: {base: systems/qmf, extractor: s6-lmft}
  s7: {base: systems/qmf, extractor: s7-lmft}
fusions:
  base: systems/none
  fusion: {systems: [s1, s2, s3, s4, s5, s6, s7]}
