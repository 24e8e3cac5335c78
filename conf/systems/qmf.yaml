# AS-norm, then quality-aware calibration.
base: systems/asnorm
calibrate: quality
