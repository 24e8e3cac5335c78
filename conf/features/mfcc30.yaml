# The x-vector front end of Kaldi's VoxCeleb recipe, at 16 kHz.
base: features/vad
kind: mfcc
num_mel_bins: 30
num_ceps: 30
high_freq: 7600
snip_edges: false
