"""Speed benchmarks, and replicas of the licensed corpora."""
