"""The instruction sets, widest first within each family."""

from __future__ import annotations

from nbdnn.simd.target import GRANULE_BYTES, Dot, Target

_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_X86_V3 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
# AVX2's own product of bytes saturates its pairs, so without VNNI they are widened to 16 bits.
_X86_DOTS = (
    Dot("u8", "s8", 4, "avx512vnni"),
    Dot("u8", "s8", 4, "avxvnni"),
    Dot("s16", "s16", 2, "avx2", accumulates=False),
    Dot("bf16", "bf16", 2, "avx512bf16"),
)
_ARM_DOTS = (
    Dot("u8", "s8", 4, "i8mm"),
    Dot("s8", "s8", 4, "dotprod"),
    Dot("s8", "s8", 4, "sve"),
    Dot("bf16", "bf16", 2, "bf16"),
)


def _arm(name: str, vector_bytes: int, scalable: bool) -> Target:
    granules = vector_bytes // GRANULE_BYTES
    return Target(
        name,
        "aarch64",
        _ARM,
        vector_bytes,
        registers=32,
        features=("neon", "sve")[: 1 + scalable],
        optional_features=("dotprod", "i8mm", "bf16"),
        attributes=(f"vscale_range({granules},{granules})",) * scalable,
        scalable=scalable,
        least_masked_bytes=1 if scalable else None,
        permutes=tuple(
            (size, n // size) for size in (4, 8) for n in (16, 32, 64) if n <= vector_bytes
        ),
        dots=_ARM_DOTS,
        look_up_feature="neon",
        l1_bytes=64 << 10,
        l2_bytes=1 << 20,
    )


ROWS = (
    Target(
        "avx512",
        "x86_64_v4",
        _X86,
        vector_bytes=64,
        registers=32,
        features=(*_X86_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
        optional_features=("prfchw", "avx512vbmi", "avx512vnni", "avx512bf16"),
        attributes=('"prefer-vector-width"="512"',),
        least_masked_bytes=1,
        permutes=((4, 16), (4, 8), (4, 4), (8, 8), (8, 4)),
        dots=_X86_DOTS,
        look_up_feature="avx512vbmi",
    ),
    Target(
        "avx2",
        "x86_64_v3",
        _X86,
        vector_bytes=32,
        registers=16,
        features=_X86_V3,
        optional_features=("prfchw", "avxvnni"),
        least_masked_bytes=4,
        permutes=((4, 8), (4, 4)),
        dots=_X86_DOTS,
    ),
    *(_arm(f"sve{8 * nbytes}", nbytes, scalable=True) for nbytes in (64, 32, 16)),
    _arm("neon", 16, scalable=False),
)
