"""The kernels that several algorithms call: the matrix product, the store and weight packing."""
