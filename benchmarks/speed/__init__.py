"""Time outfold beside its peers: ``python -m benchmarks.speed --help``."""
