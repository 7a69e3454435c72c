"""Half-quadratic splitting: the prior and the observations take turns to correct the picture."""
