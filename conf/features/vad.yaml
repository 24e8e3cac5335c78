# The sliding mean and energy VAD of Kaldi's speaker recipes.
cmn_window: 300
center: true
vad: drop
vad_energy_threshold: 5.5
vad_energy_mean_scale: 0.5
vad_proportion_threshold: 0.12
vad_frames_context: 2
