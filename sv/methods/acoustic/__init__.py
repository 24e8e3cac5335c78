"""Phone HMMs, senones and feature transforms."""
