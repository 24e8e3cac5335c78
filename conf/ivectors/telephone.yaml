# The size of Sadjadi et al. (Odyssey 2016).
features: {base: features/mfcc20-8k}
ubm: {gaussians: 2048, diagonal_iterations: 4, full_iterations: 4, subsample: 5}
training: {rank: 500, iterations: 5}
