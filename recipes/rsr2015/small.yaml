# For about ten background speakers, whose covariances need much smoothing.
hmm: {iterations: 8}
systems:
  y-global: {jfa: {channel_rank: 30, speaker_rank: 20}}
  y-local: {jfa: {channel_rank: 30, speaker_rank: 100}, backend: {smoothing: 0.8}}
  z-local: {jfa: {channel_rank: 100}, backend: {smoothing: 0.8}}
embedding: {backend: {base: backends/cosine}}
