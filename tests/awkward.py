"""The ways that people hold an array: each function gives the same numbers in another form."""

import numpy as np


def strided(array):
    return np.repeat(array, 2, axis=-1)[..., ::2]


def every_other_row(array):
    return np.repeat(array, 2, axis=0)[::2]


def padded_rows(array):
    return np.concatenate([array, array[..., :3]], axis=-1)[..., : array.shape[-1]]


def reversed_strides(array):
    return np.flip(np.flip(array).copy())


def fortran(array):
    return np.asfortranarray(array)


def rolled_axes(array):
    return np.moveaxis(np.moveaxis(array, 0, -1).copy(), -1, 0)


def big_endian(array):
    return array.astype(array.dtype.newbyteorder(">"))


def unaligned(array):
    moved = np.empty(array.nbytes + 1, "u1")[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def record_field(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("number", array.dtype)])
    records["number"] = array
    return records["number"]


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def nothing_masked(array):
    return np.ma.array(array, mask=False)


def subclass(array):
    return array.view(type("Subclass", (np.ndarray,), {}))


def buffer(array):
    return memoryview(array)


def array_protocol(array):
    return type("Holder", (), {"__array__": lambda self, dtype=None, copy=None: array})()


def nested_lists(array):
    return array.tolist()


def tuple_of_rows(array):
    return tuple(array)


def objects(array):
    return array.astype(object)


def long_double(array):
    return array.astype(np.longdouble)


# An ndarray of the same precision, which must never be copied whole.
LAYOUTS = [
    strided,
    every_other_row,
    padded_rows,
    reversed_strides,
    fortran,
    rolled_axes,
    big_endian,
    unaligned,
    record_field,
    read_only,
]
WRAPPERS = [nothing_masked, subclass, buffer, array_protocol, tuple_of_rows]
AS_FLOAT64 = [nested_lists, objects, long_double]
NUMBER_TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", ">i4", "f2", "f4", "f8", "g"]


def placements(form, arrays):
    """`arrays` with each one in turn put in `form`, and then all of them."""
    for chosen in [*range(len(arrays)), None]:
        yield [form(array) if chosen in (i, None) else array for i, array in enumerate(arrays)]
