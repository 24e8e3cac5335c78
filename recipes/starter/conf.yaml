corpus:
  train: null   # SPEAKER/[SESSION/]FILE, or a Kaldi data dir; null generates synthetic voices
  eval: null    # likewise; null splits speakers off from train
  trials: null  # null takes EVAL/trials if it exists, and otherwise draws trials

sounds:         # for augmentation; also babble, music, noise and rooms, as any folders
  musan: null
  rirs_noises: null

extractors:
  xvector: {base: models/xvector-small}  # models/xvector has the paper's size

ivectors:
  ivector: {base: ivectors/small}        # trained only if a system uses it

systems:
  xvector-plda: {extractor: xvector, backend: {base: backends/plda}}
  xvector-cosine: {extractor: xvector, backend: {base: backends/cosine}, augment_backend: false}
  # ivector-plda: {extractor: ivector, backend: {base: backends/plda}}
