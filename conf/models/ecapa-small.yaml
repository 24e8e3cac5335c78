# A narrow ECAPA-TDNN, for two cores and a few hours of speech.
base: training/small
network: {kind: ecapa, width: 128, pooled_width: 384, pooling: attentive-context, embedding_dim: 128}
training: {steps: 2000}
