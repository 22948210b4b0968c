"""Which implementation runs: oneDNN's primitive-descriptor iterator. Knows no primitive by name."""
