corpus:
  voxceleb2: corpora/voxceleb2             # holds dev/aac/; trains the extractor and the back ends
  more_train: []                           # data dirs to train on as well, or instead
  release: corpora/VOiCES_release          # or the devkit, which has too few microphones for the MultiSV lists
  recorded_rooms: [rm1, rm2]               # of its train part, for gev-mse and the probes; rm3 and rm4 are tested
  recorded_arrays: 5000                    # of those; 0 is all
  multisv: corpora/MultiSV/evaluation/VOiCES_multichan
  arrays:                                  # relative to multisv; the first is the main trial set
    multisv-eval:
      trials: core/MultiSV_eval.txt.gz
      enrol: [core/MultiSV_eval.enroll.scp, core/MultiSV_eval.enroll.chmapCE.scp]
      test: [core/MultiSV_eval.test.scp, core/MultiSV_eval.test.chmapv1.scp]
    multisv-dev:
      trials: core/MultiSV_dev.txt.gz
      enrol: [core/MultiSV_dev.enroll.scp, core/MultiSV_dev.enroll.chmapCE.scp]
      test: [core/MultiSV_dev.test.scp, core/MultiSV_dev.test.chmap.scp]
  challenge: corpora/VOiCES_competition    # the 2019 challenge, with its post-evaluation keys
  challenge_sets: [eval, dev]
  sitw: null                               # holds eval/

sounds:                                    # without these, babble comes from the training set and rooms are simulated
  musan: null
  rirs_noises: null

extractors:
  xvector: {base: models/xvector}

uai:
  uai: {}

masks:
  bce: {base: masks/blstm}
  mse: {base: masks/blstm, loss: mse, recorded: true}

beamformers:
  delay-sum: {method: delay-sum}
  gev-bce: {method: gev, masks: bce}
  gev-mse: {method: gev, masks: mse}
  mvdr: {method: mvdr, masks: bce}
  delay-sum-pruned: {method: delay-sum, drop_poor: true}
  gev-bce-pruned: {method: gev, masks: bce, drop_poor: true}

extractor: xvector                         # these two serve every system that does not name its own
backend: {base: backends/plda, lda_dim: 170}

systems:
  gplda: {}
  gb: {backend: {base: backends/gb}}
  dplda: {backend: {base: backends/dplda}}
  nplda-bce: {backend: {base: backends/nplda, pairs: {loss: bce}}}
  nplda-softdcf: {backend: {base: backends/nplda}}
  gplda-noaug: {augment_backend: false}
  nplda-softdcf-noaug: {backend: {base: backends/nplda}, augment_backend: false}
  uai: {backend: {base: backends/plda, lda_dim: 96}, uai: uai}
  single-channel: {arrays_only: true}
  delay-sum: {beamformer: delay-sum}
  gev-bce: {beamformer: gev-bce}
  gev-mse: {beamformer: gev-mse}
  mvdr: {beamformer: mvdr}
  delay-sum-pruned: {beamformer: delay-sum-pruned}
  gev-bce-pruned: {beamformer: gev-bce-pruned}

study: {system: single-channel, trials: multisv-dev}

probes:
  systems: [gplda, uai]
  factors: [room, mic, noise, gender, spk]

metrics: {costs: [0.01, 0.05]}

tables:
  back-ends: [gplda, gb, dplda, nplda-bce, nplda-softdcf, gplda-noaug, nplda-softdcf-noaug, uai]
  beamformers: [single-channel, delay-sum, gev-bce, gev-mse, mvdr, delay-sum-pruned, gev-bce-pruned]
