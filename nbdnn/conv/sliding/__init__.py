"""Direct convolution for layers whose outputs each read few channels.

There is no matrix product to reuse an input across, so it is reused across taps instead: a tile is
a line of outputs, and each input vector is loaded once and slid along all that use it.
`depthwise.py` has channels along lanes and slides along w; `filter.py` has w along lanes and slides
along h.
"""
