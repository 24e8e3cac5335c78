# Centring, LDA, length normalisation and PLDA, as in Snyder et al. (ICASSP 2018).
scorer: plda
lda_dim: 150
