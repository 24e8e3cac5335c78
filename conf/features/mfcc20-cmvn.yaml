# For short prompts at 16 kHz: 60 dimensions, with the mean and variance normalised. The pauses stay, for an HMM.
base: features/mfcc30
num_ceps: 20
delta_order: 2
cmn_window: 1000
norm_vars: true
vad: none
