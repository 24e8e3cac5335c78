# NDA in place of LDA, as in Sadjadi et al. (Odyssey 2016).
base: backends/plda
projection: nda
