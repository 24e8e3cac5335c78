# Discriminative PLDA, started from PLDA.
scorer: dplda
lda_dim: 170
