base: systems/cosine
normalise: {norm: as, top: 300}
