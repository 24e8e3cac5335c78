# 80 log mel energies with a Hamming window, unnormalised.
kind: fbank
num_mel_bins: 80
window_type: hamming
