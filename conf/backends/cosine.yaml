# Cosine after subtracting the training mean.
scorer: cosine
lda_dim: 0
length_norm: false
