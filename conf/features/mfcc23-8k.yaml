# The x-vector front end of Kaldi's telephone recipes.
base: features/vad
kind: mfcc
sample_frequency: 8000
num_mel_bins: 23
num_ceps: 23
high_freq: 3700
snip_edges: false
