"""Models with hidden nodes: posteriors, generative models, their objectives and starts."""
