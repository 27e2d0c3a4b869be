"""Random damage to a model, a manifest or any file's bytes."""

import copy

import numpy as np
from google.protobuf.descriptor import FieldDescriptor

ODD_INTEGERS = [-(2**63), -(2**31), -1, 0, 1, 2, 3, 7, 16, 255, 2**16, 2**24 + 1, 2**31 - 1, 2**40, 2**63 - 1]
ODD_FLOATS = [0.0, -1.0, 1e-45, 3e38, np.inf, np.nan]
# Each would act in C, CMake, Markdown, a terminal or a path.
ODD_TEXTS = ["", "*/ #error\n", '${x}"\\', "`|<b>", "[/bold]\x1b]0;x\a", "../x", "\0", "é\u202e"]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def damage_bytes(rng, content):
    content = bytearray(content)
    if not content or rng.random() < 0.15:
        return bytes(content[: rng.integers(len(content) + 1)])
    # Headers come first and last.
    for _ in range(rng.integers(1, 5)):
        index = pick(rng, [rng.integers(len(content)), rng.integers(-120, 160) % len(content)])
        content[index] = pick(rng, [0, 255, 127, ord("9"), rng.integers(256)])
    return bytes(content)


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type and field.name != "functions":
            for inner in value if field.is_repeated else [value]:
                yield from _fields(inner)


def damage_message(rng, root):
    """Changes, drops or repeats one field anywhere in a protobuf message. Each kind of field is as likely."""
    fields = list(_fields(root))
    kind = pick(rng, sorted({field.full_name for _, field in fields}))
    message, field = pick(rng, [pair for pair in fields if pair[1].full_name == kind])
    old = getattr(message, field.name)

    def other(value):
        if field.type == FieldDescriptor.TYPE_BYTES:
            return damage_bytes(rng, value)
        if isinstance(value, str):
            owner, peer = pick(rng, [pair for pair in fields if pair[1].type == FieldDescriptor.TYPE_STRING])
            text = getattr(owner, peer.name)
            return pick(rng, [pick(rng, ODD_TEXTS), pick(rng, text) if peer.is_repeated else text])
        if field.cpp_type in (FieldDescriptor.CPPTYPE_ENUM, FieldDescriptor.CPPTYPE_INT32):
            return int(rng.integers(15 if field.enum_type else 28))
        return pick(rng, ODD_FLOATS) if isinstance(value, float) else pick(rng, ODD_INTEGERS)

    if field.is_repeated:
        index = int(rng.integers(len(old)))
        if not field.message_type and rng.random() < 0.7:
            old[index] = other(old[index])
        elif rng.random() < 0.5:
            old.append(copy.deepcopy(old[index]))
        else:
            del old[index]
    elif field.message_type or rng.random() < 0.1:
        message.ClearField(field.name)
    else:
        setattr(message, field.name, other(old))


def _slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _slots(value[key])


def damage_json(rng, root):
    holder, key = pick(rng, list(_slots(root)))
    if rng.random() < 0.15:
        del holder[key]
    else:
        holder[key] = pick(rng, pick(rng, [ODD_INTEGERS, ODD_FLOATS, ODD_TEXTS, [None, [], {}, [[1]], 10**400]]))
