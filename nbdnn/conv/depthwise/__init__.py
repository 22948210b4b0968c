"""Depthwise and small-group convolution, with several whole groups along the lanes of a vector.

    dst[n, g·OC + a, o] = Σ over b and in-range taps k: src[n, g·IC + b, p(o, k)] · wei[g, a, b, k]

A tile is a stretch of outputs along w. Each input vector is loaded once for each row of taps, and
slid along all the outputs that use it; for a group, one shuffle first repeats channel `b` across
the group's lanes. It needs contiguous channels, and loses when there are too few to fill a vector.
"""
