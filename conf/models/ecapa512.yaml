# ECAPA-TDNN, trained like the ResNets. The larger one has network.width=1024.
base: training/voxsrc
network: {kind: ecapa, width: 512, pooled_width: 1536, pooling: attentive-context, embedding_dim: 192}
