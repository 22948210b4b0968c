"""Activations, and the epilogue through which every kernel stores."""
