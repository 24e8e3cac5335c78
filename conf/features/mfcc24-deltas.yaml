# The i-vector front end of Kaldi's VoxCeleb recipe: 72 dimensions.
base: features/mfcc30
num_ceps: 24
delta_order: 2
delta_window: 3
