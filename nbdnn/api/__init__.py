"""The array functions and prepared layers: arrays in, descriptors out."""
