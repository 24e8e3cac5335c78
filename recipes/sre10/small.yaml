# Sized for two cores and a few hours of speech. With few sessions for each speaker, every back end
# also trains on augmented copies. No system normalises its scores, so that the rows compare.
corpus: {by_gender: [5]}
metrics: {draws: 200}

acoustic:
  aligner: {senones: 250, gaussians: 8, monophone_iterations: 12, triphone_iterations: 5, max_frames: 600000}
  fmllr: {prior_frames: 500, fmllr_num_iters: 5, rounds: 2}
  networks:
    500: {base: acoustic/dnn-small, senones: 500}
    250: {base: acoustic/dnn-small, senones: 250}
    150: {base: acoustic/dnn-small, senones: 150}
    pnorm: {base: acoustic/pnorm-small, senones: 500}

ivectors:
  gmm-mfcc: {base: ivectors/telephone-small}
  dnn-mfcc: {base: ivectors/telephone-small, posteriors: 500}
  dnn-fmllr: {base: ivectors/telephone-small, posteriors: 500, fmllr: true}
  dnn-fmllr-250: {base: ivectors/telephone-small, posteriors: 250, fmllr: true}
  dnn-fmllr-150: {base: ivectors/telephone-small, posteriors: 150, fmllr: true}
  bnf: {base: ivectors/telephone-small, bottleneck: pnorm, features: {delta_order: 1}}

extractors:
  xvector:
    base: models/xvector-small
    features: {base: features/mfcc23-8k, kind: fbank, num_mel_bins: 40}
    training: {steps: 1500}

systems:
  gmm-mfcc-lda: {backend: {lda_dim: 100}, augment_backend: true}
  gmm-mfcc-nda: {backend: {lda_dim: 100}, augment_backend: true}
  dnn-mfcc-lda: {backend: {lda_dim: 100}, augment_backend: true}
  dnn-mfcc-nda: {backend: {lda_dim: 100}, augment_backend: true}
  dnn-fmllr-lda: {backend: {lda_dim: 100}, augment_backend: true}
  dnn-fmllr-nda: {backend: {lda_dim: 100}, augment_backend: true}
  dnn-fmllr-4k-lda: null
  dnn-fmllr-4k-nda: null
  dnn-fmllr-2k-lda: null
  dnn-fmllr-2k-nda: null
  dnn-fmllr-250-lda: {extractor: dnn-fmllr-250, backend: {base: backends/plda, lda_dim: 100}}
  dnn-fmllr-250-nda: {extractor: dnn-fmllr-250, backend: {base: backends/nda, lda_dim: 100}}
  dnn-fmllr-150-lda: {extractor: dnn-fmllr-150, backend: {base: backends/plda, lda_dim: 100}}
  dnn-fmllr-150-nda: {extractor: dnn-fmllr-150, backend: {base: backends/nda, lda_dim: 100}}
  acoustic-lda: null
  bnf-lda: {backend: {lda_dim: 100}, normalise: null}
  xvector-plda: {normalise: null}
