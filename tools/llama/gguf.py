"""Writes models in llama.cpp's file format."""

import math
import struct
from pathlib import Path
from typing import NamedTuple

ALIGNMENT = 32

Scalar = str | int | float
Metadata = dict[str, Scalar | list[str] | list[int] | list[float]]


class Type(NamedTuple):
    code: int
    block_elements: int
    block_bytes: int


F32, F16, BF16 = Type(0, 1, 4), Type(1, 1, 2), Type(30, 1, 2)
Q4_0, Q8_0 = Type(2, 32, 18), Type(8, 32, 34)


class Tensor(NamedTuple):
    kind: Type
    shape: list[int]  # Innermost first.
    data: bytes = b""  # Zeros follow, and take no room on disk.


def encode(value: Scalar) -> bytes:
    if isinstance(value, str):
        return struct.pack("<Q", len(value.encode())) + value.encode()
    return struct.pack("<I" if isinstance(value, int) else "<f", value)


def encode_pairs(metadata: Metadata) -> bytes:
    array, signed = 9, 5
    codes = {str: 8, int: 4, float: 6}
    parts = []
    for key, value in metadata.items():
        parts.append(encode(key))
        if isinstance(value, list):
            code = signed if isinstance(value[0], int) else codes[type(value[0])]
            parts.append(struct.pack("<IIQ", array, code, len(value)))
            parts += [encode(item) for item in value]
        else:
            parts += [encode(codes[type(value)]), encode(value)]
    return b"".join(parts)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def write(path: Path, metadata: Metadata, tensors: dict[str, Tensor]) -> None:
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)) + encode_pairs(metadata)
    offsets = [0]
    for name, (kind, shape, _) in tensors.items():
        header += encode(name)
        header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind.code, offsets[-1])
        size = math.prod(shape) // kind.block_elements * kind.block_bytes
        offsets.append(offsets[-1] + aligned(size))
    with path.open("wb") as file:
        file.write(header)
        for offset, tensor in zip(offsets, tensors.values(), strict=False):
            file.seek(aligned(len(header)) + offset)
            file.write(tensor.data)
        file.truncate(aligned(len(header)) + offsets[-1])
