"""Floor 1: audio, ark/scp, data dirs, trials and model folders."""
