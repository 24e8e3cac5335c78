# Track 3, sized for two cores and a few hours of speech.
base: track3
target: {clusters: 200}
extractors:
  resnet: {base: models/resnet-small, training: {steps: 1500}}
tuned:
  apl: {base: tuning/joint-small, start: resnet, target: {kind: apl}, training: {steps: 600}}
  tcl: {base: tuning/joint-small, start: resnet, labels: apl, target: {kind: tcl}}
  ocl: {base: tuning/joint-small, start: resnet, labels: apl, target: {kind: ocl}}
  tcl-dlg: {base: tuning/joint-small, start: resnet, labels: apl, target: {kind: tcl, gate: true}}
  ocl-dlg: {base: tuning/joint-small, start: resnet, labels: apl, target: {kind: ocl, gate: true}}
systems:
  ocl-dlg-asnorm: {normalise: {top: 50}}
  ocl-dlg-qmf: {normalise: {top: 50}}
