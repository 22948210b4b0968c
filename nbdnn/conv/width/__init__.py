"""Direct convolution with pixels along lanes, for layers with few channels on either side.

A box's inputs are staged as zero-padded planes, one for each channel and phase of the stride. Seen
as flat, a plane shifted by a constant lines a tap up with every output, so the product kernel runs
with its roles swapped: its rows are output channels, whose plain weights it broadcasts, and its
vectors are pixels. It loses where the planes' borders, or moving many channels, outweigh the sums.
"""
