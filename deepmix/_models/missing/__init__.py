"""Missing values: marginal densities, expected moments and conditional distributions."""
