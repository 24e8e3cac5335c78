# The i-vector front end of Kaldi's telephone recipes: 60 dimensions. Frames are marked, not dropped,
# so that they line up with senone posteriors.
base: features/mfcc23-8k
num_ceps: 20
delta_order: 2
delta_window: 3
vad: mark
