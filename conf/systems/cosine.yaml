# For networks trained with a margin, which PLDA helps only if their speakers are few.
backend: {base: backends/cosine}
augment_backend: false
