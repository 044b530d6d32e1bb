"""The scalars in TensorBoard's event files."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Any

from evenbench.errors import InputError
from evenbench.logparse.columns import is_evaluation
from evenbench.logparse.layouts import NumberedRow
from evenbench.logparse.scalars import Rows

#: A record is its length, that length's checksum, an event, and the event's checksum.
HEADER = struct.Struct("<QI")
FOOTER_BYTES = 4
#: Scalars further apart get rows of their own, since one may be logged before its step and another after it.
ROW_S = 0.002
#: Larger events hold images, graphs and the like, and are passed over unread.
MAX_EVENT_BYTES = 2**20
#: The part of TensorFlow's event.proto that holds scalars: each message's fields by name, number and type.
MESSAGES = {
    "Event": [("wall_time", 1, "double"), ("step", 2, "int64"), ("summary", 5, "Summary")],
    "Summary": [("value", 1, "repeated Value")],
    "Value": [("tag", 1, "bytes"), ("simple_value", 2, "float"), ("tensor", 8, "Tensor")],
    "Tensor": [
        ("dtype", 1, "int32"),
        ("tensor_content", 4, "bytes"),
        ("float_val", 5, "repeated float"),
        ("double_val", 6, "repeated double"),
    ],
}
#: An event of one scalar is the date, the step, the summary's key, the tag, the value's key, a float.
DATE_BYTES = 9
SUMMARY_KEY = b"\x2a"
SIMPLE_VALUE_KEY = b"\x15"
FLOAT_BYTES = 4
MAX_UNUSED = 2**16
#: By TensorFlow's numbers for float32 and float64.
TENSOR_TYPES = {1: struct.Struct("<f"), 2: struct.Struct("<d")}


def is_event_file(opening: bytes) -> bool:
    if len(opening) < HEADER.size:
        return False
    length, checksum = HEADER.unpack_from(opening)
    return bool(_checksum_of(length) == checksum)


def events_in(blocks: Iterable[bytes]) -> Rows:
    unused: set[str] = set()
    return Rows("tensorboard", _rows(blocks, unused), unused)


def _rows(blocks: Iterable[bytes], unused: set[str]) -> Iterator[NumberedRow]:
    """Yield the scalars of one step and one moment together. An evaluation's have rows of their own."""
    from google.protobuf.message import DecodeError

    parse = _event_class().FromString
    row: dict[str, Any] = {}
    row_kind = None
    number = 0
    unused_middles: set[bytes] = set()
    for number, record in enumerate(_records(blocks), 1):
        # Between the step and the value, all events of one scalar have the same bytes. Parsing takes far longer.
        middle = record[record.find(SUMMARY_KEY, DATE_BYTES) : -FLOAT_BYTES]
        if middle in unused_middles:
            continue
        try:
            event = parse(record)
        except DecodeError:
            raise InputError(f"its record {number} is damaged. Get the file again") from None
        for value in event.summary.value:
            scalar = value.simple_value or _other_scalar(value)
            name, is_evaluated = _name_of(value.tag)
            if scalar is None:
                continue
            if not name or name in unused:
                is_alone = len(event.summary.value) == 1 and middle.endswith(value.tag + SIMPLE_VALUE_KEY)
                if is_alone and len(unused_middles) < MAX_UNUSED:
                    unused_middles.add(middle)
                continue
            kind = (event.step, is_evaluated)
            if kind != row_kind or event.wall_time - row["_timestamp"] > ROW_S:
                if row:
                    yield number, row
                row = {"global_step": kind[0], "_timestamp": event.wall_time}
                row_kind = kind
            row.setdefault(name, scalar)
    if row:
        yield number, row


@lru_cache(maxsize=2**16)
def _name_of(tag: bytes) -> tuple[str, bool]:
    """Return a tag's name, and whether it is an evaluation's."""
    # Megatron's `X vs samples` has a count of samples for its step.
    name = "" if b" vs " in tag else tag.decode(errors="replace")
    return name, is_evaluation(name)


def _other_scalar(value: Any) -> float | None:
    """Return a scalar that is zero, or in a tensor as TensorFlow 2 writes it."""
    if value.HasField("simple_value"):
        return 0.0
    tensor = value.tensor
    numbers = [*tensor.float_val, *tensor.double_val]
    packing = TENSOR_TYPES.get(tensor.dtype)
    if packing and len(tensor.tensor_content) == packing.size:
        numbers += packing.unpack(tensor.tensor_content)
    return numbers[0] if len(numbers) == 1 else None


def _records(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield each event's bytes. A last record that is still being written is passed over."""
    data = b""
    position = 0
    for block in blocks:
        if position > len(data):  # Inside a large event.
            position -= len(data)
            data = block
        else:
            data = data[position:] + block
            position = 0
        size = len(data)
        while position + HEADER.size <= size:
            length, checksum = HEADER.unpack_from(data, position)
            if _checksum_of(length) != checksum:
                raise InputError("it is damaged, since a record's length fails its checksum. Get the file again")
            start = position + HEADER.size
            end = start + length
            if length <= MAX_EVENT_BYTES:
                if end + FOOTER_BYTES > size:
                    break
                yield data[start:end]
            position = end + FOOTER_BYTES


@lru_cache(maxsize=2**16)
def _checksum_of(length: int) -> int:
    """Return the masked CRC-32C of a length."""
    crc = 0xFFFFFFFF
    for byte in length.to_bytes(8, "little"):
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


@cache
def _event_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="event.proto")
    for message_name, fields in MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, declaration in fields:
            label, _, kind = declaration.rpartition(" ")
            typed = {"type_name": kind} if kind in MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=name, number=number, label=f"LABEL_{(label or 'optional').upper()}", **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))
