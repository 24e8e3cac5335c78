# For a few hours of speech in short utterances, where fewer Gaussians do better.
base: ivectors/kaldi-small
ubm: {gaussians: 128}
