"""The diagonal layer: many spectra along the axes of each top node (Gales, 1999)."""
