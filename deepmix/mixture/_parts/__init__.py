"""What models share: components, covariance types, regularising, starts and missing values."""
