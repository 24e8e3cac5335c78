"""From several microphones to one channel. `settings`, `alignment` and `delay_sum` load without torch."""
