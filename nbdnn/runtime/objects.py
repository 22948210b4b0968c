"""Where CPython and NumPy keep the fields that the launcher reads, in words from an object's start.

These are part of the C interfaces that compiled extensions rely on. Reading them natively spares
each call about a microsecond for each array.
"""

_HEADER = object.__basicsize__ // 8

TYPE = _HEADER - 1
TUPLE_ITEMS = tuple.__basicsize__ // 8
ARRAYS = TUPLE_ITEMS + 1  # in the launcher's arguments, after the scratch
DATA, RANK, SHAPE, STRIDES, _, DTYPE, FLAGS = range(_HEADER, _HEADER + 7)
INT_BITS = 0xFFFFFFFF  # RANK and FLAGS are C ints.
WRITEABLE = 0x400
