"""Direct convolution with output channels along lanes, on any layout where it lies.

    dst[n, g·OC + a, o] = Σ over b and in-range taps k: src[n, g·IC + b, p(o, k)] · wei[g, a, b, k]

A box of outputs is cut into regions within which the same taps are in range, so padding costs
nothing. Each region's pixels go through the product kernel a tile at a time, against one panel of
output channels and one cache-sized chunk of input channels. It runs at the multiply-add limit once
there are about 16 channels on both sides; with fewer, or depthwise, most lanes idle.
"""
