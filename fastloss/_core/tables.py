"""pandas and polars objects as numbers. Their own library converts them, and boxes nothing."""

import functools
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SMALL = 2000  # A frame of fewer entries is converted sooner than its dtypes are listed.


def _library_of(kind: type) -> str | None:
    """Which library of labelled data this type comes from, if any."""
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((name for name in packages if name in ("pandas", "polars", "xarray")), None)


library_of: Callable[[type], str | None] = functools.lru_cache(256)(_library_of)


def _numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """That of a pandas column's values, nulls aside."""
    if isinstance(dtype, np.dtype):
        return dtype
    if hasattr(dtype, "categories"):
        return _numpy_dtype(dtype.categories.dtype)
    inner = getattr(dtype, "numpy_dtype", None) or getattr(dtype, "subtype", None)
    return inner if isinstance(inner, np.dtype) and dtype.kind != "O" else np.dtype(object)


def _from_pandas(data: Any) -> NDArray[Any] | None:
    if data.ndim == 2 and data.size <= _SMALL:
        with np.errstate(invalid="ignore"):  # pandas would make an integer of a missing category.
            array = data.to_numpy()
        if array.dtype.kind == "f":
            return array
    dtypes = set(data.dtypes.tolist()) if data.ndim == 2 else {data.dtype}
    plain = all(isinstance(dtype, np.dtype) for dtype in dtypes)
    if plain and len(dtypes) <= 1:
        return data.to_numpy()
    kinds = [_numpy_dtype(dtype) for dtype in dtypes]
    if any(kind.kind not in "biuf" for kind in kinds):
        return None
    common = np.result_type(*kinds)
    if plain or (common.kind != "f" and not np.any(np.asarray(data.isna()))):
        return data.to_numpy(common)
    return data.to_numpy(common if common.kind == "f" else np.float64, na_value=np.nan)


def _from_polars(data: Any) -> NDArray[Any] | None:
    polars = sys.modules["polars"]
    is_frame = isinstance(data, polars.DataFrame)
    dtypes = {dtype.base_type() for dtype in (data.dtypes if is_frame else [data.dtype])}
    # NumPy has no type for these, or none with room for a null.
    foreign = {polars.Boolean, polars.Null, polars.Decimal, getattr(polars, "Int128", None)}
    if not all(dtype in foreign or dtype.is_numeric() for dtype in dtypes):
        return None

    def is_foreign(column: Any) -> bool:
        dtype = column.dtype.base_type()
        return column.has_nulls() if dtype == polars.Boolean else dtype in foreign

    if not is_frame:
        return (data.cast(polars.Float64) if is_foreign(data) else data).to_numpy()
    if dtypes & foreign:
        data = data.with_columns(column.cast(polars.Float64) for column in filter(is_foreign, data))
    return data.to_numpy()


def to_numpy(data: Any, library: str | None) -> NDArray[Any] | None:
    """A series or frame in its columns' common type, null as NaN; None unless all are numbers."""
    if not hasattr(data, "to_numpy") or not hasattr(data, "shape"):
        return None
    return _from_pandas(data) if library == "pandas" else _from_polars(data)


def columns(data: Any) -> list[tuple[Any, Any]]:
    """Each column of a frame, after its name."""
    if library_of(type(data)) == "pandas":
        return list(data.items())
    return [(column.name, column) for column in data]


def stored_entries(data: Any) -> list[Any] | None:
    """For a frame that is mostly unstored zeros, each column's rows and values that are stored."""
    if library_of(type(data)) != "pandas" or getattr(data, "ndim", 0) != 2:
        return None
    sparse, dtypes = sys.modules["pandas"].SparseDtype, data.dtypes.tolist()
    if not any(isinstance(dtype, sparse) for dtype in dtypes) or not find_spec("scipy"):
        return None
    entries = []
    for _, column in data.items():
        array = column.array
        fill = array.fill_value if isinstance(array.dtype, sparse) else None
        if isinstance(fill, int | float | np.number | np.bool_) and fill == 0:
            entries.append((array.sp_index.indices, array.sp_values))
        else:
            entries.append((None, column))
    stored = sum(len(values) for _, values in entries)
    return entries if 2 * stored <= data.size else None


def with_labels_of(data: Any, result: NDArray[Any]) -> Any:
    """An elementwise `result` in the container that a NumPy ufunc would give for `data`."""
    library = library_of(type(data))
    if library is None or not hasattr(data, "__array_ufunc__"):
        return result
    module = sys.modules[library]
    if library == "xarray":
        return data.copy(deep=False, data=result)
    if library == "polars":
        return module.Series(data.name, result) if isinstance(data, module.Series) else result
    if isinstance(data, module.DataFrame):
        return module.DataFrame(result, data.index, data.columns, copy=False)
    if isinstance(data, module.Series):
        return module.Series(result, data.index, name=data.name, copy=False)
    return module.Index(result, name=data.name) if isinstance(data, module.Index) else result
