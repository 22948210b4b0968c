"""Winograd convolution, fused: each block of tiles is transformed, multiplied and stored in cache.

    V = B·src per tile    U = G·weights    M[point] = V[point] · U[point]    dst = A·M per tile

Each axis has its own `Scheme`; dilation is undone by tiling each phase of the outputs apart. A
tile's outputs share their products, so one bad input would spoil them all. The guard in
`transform_kernel.py` finds such tiles, which are then summed directly. It loses with few channels,
where the transforms outweigh the products, and with few tiles, where reading U does.
"""
