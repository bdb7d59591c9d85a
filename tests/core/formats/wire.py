"""Builds FlatVariables field by field with the FlatBuffers library, sharing nothing with ours."""

import struct

import flatbuffers
import numpy as np


def flat_variable(
    info=None, buffer=None, *, code=5, byte_order=0, kind=0, shape=None, pair=(1, 12), name=None
):
    builder = flatbuffers.Builder()
    slots = {}
    if info is not None:
        vectors = {0: builder.CreateNumpyVector(np.array(info, "<i8"))}
        if buffer is not None:
            vectors[1] = builder.CreateByteVector(bytes(buffer))
        builder.StartObject(4)
        for slot, vector in vectors.items():
            builder.PrependUOffsetTRelativeSlot(slot, vector, 0)
        builder.PrependInt8Slot(2, code, 0)
        builder.PrependInt8Slot(3, byte_order, 0)
        slots[4] = builder.EndObject()
    if shape is not None:
        slots[3] = builder.CreateNumpyVector(np.array(shape, "<i8"))
    if name is not None:
        slots[1] = builder.CreateString(name)
    if pair is not None:
        builder.StartObject(2)
        builder.PrependInt32Slot(0, pair[0], 0)
        builder.PrependInt32Slot(1, pair[1], 0)
        slots[0] = builder.EndObject()
    builder.StartObject(10)
    for slot, offset in slots.items():
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    builder.PrependInt8Slot(2, code, 0)
    builder.PrependInt8Slot(6, kind, 0)
    builder.Finish(builder.EndObject())
    return bytes(builder.Output())


def stored_array(data):
    """A FlatVariable's shapeInfo, buffer, dtype code and byte order, read by the library."""
    variable = flatbuffers.Table(data, int.from_bytes(data[:4], "little"))
    array = flatbuffers.Table(data, variable.Indirect(variable.Pos + variable.Offset(4 + 2 * 4)))
    kinds = flatbuffers.number_types
    return (
        array.GetVectorAsNumpy(kinds.Int64Flags, array.Offset(4)).tolist(),
        array.GetVectorAsNumpy(kinds.Uint8Flags, array.Offset(6)).tobytes(),
        array.GetSlot(8, 0, kinds.Int8Flags),
        array.GetSlot(10, 0, kinds.Int8Flags),
    )


def gguf_file(tensors, alignment=32):
    """The bytes of a GGUF file. Each tensor is a name, a shape, ggml's type and its bytes."""

    def string(text):
        return struct.pack("<Q", len(text.encode())) + text.encode()

    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), 2)
    header += string("words") + struct.pack("<IIQ", 9, 8, 2) + string("a") + string("bc")
    header += string("general.alignment") + struct.pack("<II", 4, alignment)
    data = b""
    for name, shape, kind, content in tensors:
        data += bytes(-len(data) % alignment)
        header += string(name)
        header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, len(data))
        data += content
    return header + bytes(-len(header) % alignment) + data
