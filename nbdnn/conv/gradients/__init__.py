"""Backward-weights: the gradients of the weights and of the bias.

    diff_wei[g, a, b, k] = Σ over n and o: diff_dst[n, g·OC + a, o] · src[n, g·IC + b, p(o, k)]

The outputs are cut into splits by the shape alone. Each item sums one split for some channels, and
the splits are then added in order, so the thread count never changes the bits. `direct.py` skips
the padding exactly. The faster forms multiply it, or mix taps; if that could have shown in the
result, they ask for `direct.py` to run after them.
"""
