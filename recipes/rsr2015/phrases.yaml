# Parts I and II: fixed pass-phrases, with the global systems. An energy VAD stands in for the HMM.
corpus: {part: 1}
features: {vad: mark}
hmm: null
systems:
  y-global: {jfa: {by_text: true}}
  y-local: null
  z-global: {jfa: {by_text: true}}
  z-local: null
fusions:
  fusion: [y-global, z-global]
  fusion-embedding: [y-global, z-global, embedding]
