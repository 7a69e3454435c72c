"""A picture's noise: what it is like, how it is estimated, and how it is made white."""
