"""The Deep GMM: its layers, prior, E-step, M-step and growth. docs/model.md derives them."""
