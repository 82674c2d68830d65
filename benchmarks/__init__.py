"""Each figure is measured beside its peer, in the same run. Run `python -m benchmarks --help`."""
