"""Other libraries and baselines, behind the interface of `GraphicalFlowDensity`."""
