corpus:
  sre10: corpora/LDC2017S06               # holds data/, train/ and keys/
  protocols: [coreext, core]
  conditions: [5, 1, 2, 3, 4, 6, 7, 8, 9] # pooled over genders; the first is the main one
  by_gender: [5, 1, 2, 3, 4, 6, 7, 8, 9]
  speaker_list: corpora/speaker_list      # from OpenSLR 15
  sre:                                    # here and below, null leaves one out
    sre2004: [corpora/LDC2006S44]
    sre2005: [corpora/LDC2011S01, corpora/LDC2011S04]
    sre2006: [corpora/LDC2011S09, corpora/LDC2011S10, corpora/LDC2012S01]
    sre2008: [corpora/LDC2011S05, corpora/LDC2011S08]
  switchboard:
    phase2: corpora/LDC99S79
    phase3: corpora/LDC2002S06
    cellular1: corpora/LDC2001S13
    cellular2: corpora/LDC2004S07
  fisher: [corpora/LDC2004S13, corpora/LDC2004T19, corpora/LDC2005S13, corpora/LDC2005T19]
  lexicon: corpora/lexicon.txt            # such as CMUdict

sounds: {musan: null, rirs_noises: null}
copies: {max_copies: 128000}
metrics: {costs: ["0.01:10:1", "0.001"]}  # minDCF08 and minDCF10

acoustic:
  features: {base: features/mfcc23-8k, num_ceps: 13, vad: mark}
  aligner: {senones: 2000}
  networks:
    10k: {base: acoustic/dnn, senones: 10000}
    4k: {base: acoustic/dnn, senones: 4000}
    2k: {base: acoustic/dnn, senones: 2000}
    pnorm: {base: acoustic/pnorm, senones: 4000}
  alignments: {}  # such as {fmllr: ali.scp, 10k: ali.scp}: Kaldi's senone alignments, in place of ours
  posteriors: {}  # such as {10k: post.scp}: Kaldi's posteriors, in place of that network

ivectors:
  gmm-mfcc: {base: ivectors/telephone}
  dnn-mfcc: {base: ivectors/telephone, posteriors: 10k}
  dnn-fmllr: {base: ivectors/telephone, posteriors: 10k, fmllr: true}
  dnn-fmllr-4k: {base: ivectors/telephone, posteriors: 4k, fmllr: true}
  dnn-fmllr-2k: {base: ivectors/telephone, posteriors: 2k, fmllr: true}
  # The two i-vector systems of the x-vector paper.
  acoustic: {base: ivectors/telephone, training: {rank: 600}}
  bnf: {base: ivectors/telephone, bottleneck: pnorm, features: {delta_order: 1}, training: {rank: 600}}

extractors:
  xvector: {base: models/xvector, features: {base: features/mfcc23-8k}}

systems:
  gmm-mfcc-lda: {extractor: gmm-mfcc, backend: {base: backends/plda, lda_dim: 250}, augment_backend: false}
  gmm-mfcc-nda: {extractor: gmm-mfcc, backend: {base: backends/nda, lda_dim: 250}, augment_backend: false}
  dnn-mfcc-lda: {extractor: dnn-mfcc, backend: {base: backends/plda, lda_dim: 250}, augment_backend: false}
  dnn-mfcc-nda: {extractor: dnn-mfcc, backend: {base: backends/nda, lda_dim: 250}, augment_backend: false}
  dnn-fmllr-lda: {extractor: dnn-fmllr, backend: {base: backends/plda, lda_dim: 250}, augment_backend: false}
  dnn-fmllr-nda: {extractor: dnn-fmllr, backend: {base: backends/nda, lda_dim: 250}, augment_backend: false}
  dnn-fmllr-4k-lda: {extractor: dnn-fmllr-4k, backend: {base: backends/plda, lda_dim: 250}, augment_backend: false}
  dnn-fmllr-4k-nda: {extractor: dnn-fmllr-4k, backend: {base: backends/nda, lda_dim: 250}, augment_backend: false}
  dnn-fmllr-2k-lda: {extractor: dnn-fmllr-2k, backend: {base: backends/plda, lda_dim: 250}, augment_backend: false}
  dnn-fmllr-2k-nda: {extractor: dnn-fmllr-2k, backend: {base: backends/nda, lda_dim: 250}, augment_backend: false}
  acoustic-lda: {extractor: acoustic, backend: {base: backends/plda, lda_dim: 200}, normalise: {norm: as}}
  bnf-lda: {extractor: bnf, backend: {base: backends/plda, lda_dim: 200}, normalise: {norm: as}}
  xvector-plda: {extractor: xvector, backend: {base: backends/plda}, normalise: {norm: as}}
