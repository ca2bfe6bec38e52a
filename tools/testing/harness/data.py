# SPDX-License-Identifier: GPL-2.0
"""File contents to test with."""

import random

KiB = 1 << 10
MiB = 1 << 20
GiB = 1 << 30

PAGE = 4 * KiB


def pattern(size: int, seed: int | str = 0) -> bytes:
    """Bytes that depend only on the seed and never repeat, so misplaced data shows."""
    generator = random.Random(seed)
    return b"".join(generator.randbytes(min(MiB, size - at)) for at in range(0, size, MiB))


def assert_same(got: bytes, expected: bytes, what: object = "data") -> None:
    """Compare contents, and say where they differ without printing them."""
    if got == expected:
        return
    if len(got) != len(expected):
        raise AssertionError(f"{what}: {len(got)} bytes, expected {len(expected)}")
    pages = [
        at for at in range(0, len(got), PAGE) if got[at : at + PAGE] != expected[at : at + PAGE]
    ]
    first = next(at for at in range(pages[0], len(got)) if got[at] != expected[at])
    raise AssertionError(
        f"{what}: {len(pages)} pages differ, first at byte {first} of {len(got)}: "
        f"{got[first : first + 16].hex()}, expected {expected[first : first + 16].hex()}"
    )
