# The size of Kaldi's VoxCeleb recipe.
features: {base: features/mfcc24-deltas}
ubm: {gaussians: 2048, diagonal_iterations: 4, full_iterations: 4, subsample: 5}
training: {rank: 400, iterations: 5}
