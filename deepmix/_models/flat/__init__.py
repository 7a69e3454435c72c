"""The start, the E-step and the M-step of the flat mixtures."""
