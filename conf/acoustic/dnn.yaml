# The senone network of Sadjadi et al. (Odyssey 2016): 9 frames of fMLLR features, six layers of 2048, and 512.
network: {width: 2048, bottleneck: 512}
training: {steps: 200000, utterances: 128, chunks: 32, checkpoint_steps: 5000}
