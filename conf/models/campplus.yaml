# CAM++ (Wang et al., Interspeech 2023), trained like the ResNets.
base: training/voxsrc
network: {kind: campplus, embedding_dim: 512}
