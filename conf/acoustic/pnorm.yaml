# The bottleneck network of Snyder et al. (ICASSP 2018): 9.2M parameters before the softmax.
features: {base: features/mfcc23-8k, num_mel_bins: 40, num_ceps: 40, low_freq: 40, high_freq: 3800, vad: mark}
network: {splices: [[-2, -1, 0, 1, 2], [-1, 2], [0], [-3, 3], [-7, 2]], width: 350, pnorm_group: 10, bottleneck: 60}
training: {steps: 200000, utterances: 128, chunks: 1, chunk_frames: 32, checkpoint_steps: 5000}
