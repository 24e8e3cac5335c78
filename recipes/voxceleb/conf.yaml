corpus:
  voxceleb1: corpora/voxceleb1  # holds wav/ (or dev/wav/ and test/wav/), vox1_meta.csv and the lists
  voxceleb2: corpora/voxceleb2  # holds dev/aac/
  train: [voxceleb2]            # their dev speakers; E and H test on those of voxceleb1
  lists:                        # relative to voxceleb1; null leaves one out
    vox1-O: veri_test2.txt
    vox1-E: list_test_all2.txt
    vox1-H: list_test_hard2.txt
  sitw: null                    # holds dev/ and eval/
  sitw_conditions: [core-core]
  sitw_overlap: null            # voxceleb1_sitw_overlap.txt, if training on voxceleb1
  voxsrc: {}                    # NAME: {trials: FILE, audio: [DIR, ...]}, with blind: true if it has no labels
  cnceleb1: null                # CN-Celeb_flac, to evaluate on
  cnceleb2: null                # CN-Celeb2_flac, to adapt to

sounds:                         # without these, babble comes from the training set and rooms are simulated
  musan: null
  rirs_noises: null

extractors:
  xvector: {base: models/xvector}
  xvector-noaug: {base: models/xvector, augment: {probability: 0, speeds: [1.0]}}
  resnet: {base: models/resnet34}
  ecapa: {base: models/ecapa512}

tuned:
  resnet-lmft: {base: tuning/large-margin, start: resnet}

calibration: {held_out: 0.02}

ivectors:
  ivector: {base: ivectors/full}

systems:
  xvector-plda: {extractor: xvector, backend: {base: backends/plda, lda_dim: 200}}
  xvector-plda-asnorm: {extractor: xvector, backend: {base: backends/plda, lda_dim: 200}, normalise: {norm: as}}
  xvector-cosine: {extractor: xvector, backend: {base: backends/cosine}, augment_backend: false}
  # The paper's study of augmentation: nowhere, in the back end only, and in the network only.
  xvector-plda-noaug: {extractor: xvector-noaug, backend: {base: backends/plda, lda_dim: 200}, augment_backend: false}
  xvector-plda-backendaug: {extractor: xvector-noaug, backend: {base: backends/plda, lda_dim: 200}}
  xvector-plda-networkaug: {extractor: xvector, backend: {base: backends/plda, lda_dim: 200}, augment_backend: false}
  ivector-plda: {extractor: ivector, backend: {base: backends/plda, lda_dim: 200}}
  # VoxSRC-22, track 1: each row adds to the one before.
  resnet-cosine: {base: systems/cosine, extractor: resnet}
  resnet-asnorm: {base: systems/asnorm, extractor: resnet}
  resnet-lmft: {base: systems/asnorm, extractor: resnet-lmft}
  resnet-qmf: {base: systems/qmf, extractor: resnet-lmft}
  ecapa-qmf: {base: systems/qmf, extractor: ecapa}

fusions:
  fusion: {systems: [resnet-qmf, ecapa-qmf], method: logistic}
