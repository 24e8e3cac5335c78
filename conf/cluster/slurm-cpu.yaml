# For a Slurm cluster of small nodes without GPUs.
cluster:
  kind: slurm
  resources: {cpus: 2}
  steps:
    pack-audio: {jobs: 4}
    augment-data: {jobs: 4}
    make-features: {jobs: 4}
    train-ubm: {jobs: 4}
    train-ivectors: {jobs: 4}
    extract: {jobs: 4}
