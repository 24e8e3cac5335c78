# For Slurm, at VoxCeleb2's size. Copy it to name your partition and account.
cluster:
  kind: slurm
  resources: {cpus: 4, memory: 16G, minutes: 240}
  steps:
    pack-audio: {jobs: 32}
    augment-data: {jobs: 32}
    make-features: {jobs: 32}
    train-ubm: {jobs: 16}
    train-ivectors: {jobs: 16, cpus: 8, memory: 32G}
    train-extractor: {gpus: 1, cpus: 16, memory: 32G, minutes: 1440}
    fine-tune: {gpus: 1, cpus: 16, memory: 32G, minutes: 1440}
    train-senones: {gpus: 1, cpus: 8, minutes: 1440}
    extract: {jobs: 32}
    train-backend: {}
