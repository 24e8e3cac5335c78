features: {base: features/mfcc20-8k}
ubm: {gaussians: 128, initial_frames: 200000, diagonal_iterations: 2, full_iterations: 3, num_gselect: 10, subsample: 2}
training: {rank: 150, iterations: 4, num_gselect: 10}
