corpus:
  rsr2015: corpora/RSR2015  # holds sph/ and key/
  part: 3                   # for 1 and 2, add --conf phrases
  data: null                # your own data dir with `text`, in place of RSR2015

trial_types: [impostor-correct, target-wrong, impostor-wrong]  # the first is the main one
genders: [male, female]
metrics: {costs: ["0.01:10:1", "0.001"]}

features: {base: features/mfcc20-cmvn}
ubm: {gaussians: 128, initial_frames: 200000, full_iterations: 0}
hmm: {states: 12, iterations: 5}
gmm_ubm: {relevance: 2}

systems:  # null leaves one out
  y-global:
    jfa: {vector: y, speaker_rank: 80, relevance: null}
    backend: {full: true}
  y-local:
    local: true
    jfa: {vector: y, speaker_rank: 50, relevance: null}
    backend: {full: true, tied: true}
  z-global:
    jfa: {vector: z}
  z-local:
    local: true
    jfa: {vector: z}
    components: {equal_share: 0.8}

embedding:
  model: null  # a folder from sv train-extractor or sv import-model, in place of i-vectors
  ivectors: {rank: 100, full_covariance: false}
  backend: {base: backends/plda}

calibration: {penalty: 0.001}
fusions:
  fusion: [y-global, y-local, z-global, z-local, z-local-components]
  fusion-embedding: [y-global, y-local, z-global, z-local, z-local-components, embedding]
