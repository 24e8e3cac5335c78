# Track 3 of Chen et al. (VoxSRC 2022). Set corpus.cnceleb2 with its two lists, and corpus.voxsrc.
corpus:
  lists: {vox1-O: null, vox1-E: null, vox1-H: null}
target: {clusters: 2000}
extractors:
  resnet: {base: models/resnet34, network: {pooling: mqmha, channels: 64}}
tuned:
  apl: {base: tuning/joint, start: resnet, target: {kind: apl}}
  tcl: {base: tuning/joint, start: resnet, labels: apl, target: {kind: tcl}}
  ocl: {base: tuning/joint, start: resnet, labels: apl, target: {kind: ocl}}
  tcl-dlg: {base: tuning/joint, start: resnet, labels: apl, target: {kind: tcl, gate: true}}
  ocl-dlg: {base: tuning/joint, start: resnet, labels: apl, target: {kind: ocl, gate: true}}
systems:
  base: systems/none
  none: {base: systems/cosine, extractor: resnet}
  mean: {base: systems/cosine, extractor: resnet, adapt: mean}
  apl: {base: systems/cosine, extractor: apl, adapt: mean}
  tcl: {base: systems/cosine, extractor: tcl, adapt: mean}
  ocl: {base: systems/cosine, extractor: ocl, adapt: mean}
  tcl-dlg: {base: systems/cosine, extractor: tcl-dlg, adapt: mean}
  ocl-dlg: {base: systems/cosine, extractor: ocl-dlg, adapt: mean}
  ocl-dlg-asnorm: {base: systems/asnorm, extractor: ocl-dlg, adapt: mean, cohort: target}
  ocl-dlg-qmf: {base: systems/qmf, extractor: ocl-dlg, adapt: mean, cohort: target}
  plda: {extractor: resnet, backend: {base: backends/plda}, augment_backend: false}
  plda-adapted: {extractor: resnet, backend: {base: backends/plda}, augment_backend: false, adapt: plda}
  plda-coral: {extractor: resnet, backend: {base: backends/plda}, augment_backend: false, adapt: coral}
fusions: {base: systems/none}
