# Your own prompted corpus: a data dir with `text`. Its speakers are shared out among the three sets.
corpus:
  data: data/prompted
  split: {dev: 0.3, eval: 0.35}
genders: []  # [male, female], if it has spk2gender
