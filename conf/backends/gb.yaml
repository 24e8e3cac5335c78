# The pairwise Gaussian back end of Ramoji et al. (Odyssey 2020).
scorer: gb
lda_dim: 170
