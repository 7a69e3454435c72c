"""Finding a row's best few paths, without trying them all."""
