# For any recipe on telephone speech: the sample rate and band of Kaldi's telephone recipes, for every front end.
features: {sample_frequency: 8000, high_freq: 3700}
