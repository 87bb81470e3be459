"""Image files, data sets, training patches and noise synthesis."""
