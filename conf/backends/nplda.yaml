# Neural PLDA with the soft detection cost, as in Ramoji et al. (Odyssey 2020). pairs.loss=bce is their other loss.
scorer: nplda
lda_dim: 170
