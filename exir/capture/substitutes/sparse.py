"""Sparse matrices. While a model is traced each is a stand-in, whose products are sums of rows of the other factor."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rushlight.exir.capture.holders import is_a
from rushlight.exir.capture.reach import Reach


@dataclass(frozen=True, eq=False)
class _Entries:
    """Row after row."""

    rows: Tensor
    columns: Tensor
    values: Tensor
    starts: Tensor

    @staticmethod
    def of(rows: Tensor, columns: Tensor, values: Tensor, count: int) -> "_Entries":
        rows, order = rows.sort(stable=True)
        return _Entries(rows, columns[order], values[order], torch.searchsorted(rows, torch.arange(count)))


def _refusal(use: str) -> NotImplementedError:
    return NotImplementedError(f"a sparse matrix can be multiplied with a dense one, but has no {use}: use .to_dense()")


@dataclass(frozen=True, eq=False)
class Sparse:
    shape: torch.Size
    layout: torch.layout
    _entries: _Entries
    _transposed: _Entries  # Both are made at once, so that a constant is never sorted in the file.
    _is_coalesced: bool  # Otherwise an entry may be there twice, and a row's are in any order.

    ndim, device, requires_grad = 2, torch.device("cpu"), False

    @staticmethod
    def of(
        indices: Tensor,
        values: Tensor,
        shape: Sequence[int],
        layout: torch.layout = torch.sparse_coo,
        is_coalesced: bool = True,
    ) -> "Sparse":
        if len(shape) != 2 or values.ndim != 1:
            raise NotImplementedError(f"a sparse tensor must be a matrix of numbers, but has the sizes {list(shape)}")
        rows, columns = indices.long().unbind()
        entries = _Entries.of(rows, columns, values, shape[0]), _Entries.of(columns, rows, values, shape[1])
        return Sparse(torch.Size(shape), layout, *entries, is_coalesced)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = function.__name__.strip("_").removeprefix("sparse_").removeprefix("linalg_")
        if name in _PRODUCTS:
            return _PRODUCTS[name](*args, **kwargs or {})
        if isinstance(args[0], Sparse):
            return getattr(args[0], name)(*args[1:], **kwargs or {})
        raise _refusal(name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(_refusal(name))

    @property
    def dtype(self) -> torch.dtype:
        return self._entries.values.dtype

    @property
    def is_sparse(self) -> bool:
        return self.layout is torch.sparse_coo

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def t(self) -> "Sparse":
        return Sparse(self.shape[::-1], self.layout, self._transposed, self._entries, self._is_coalesced)

    def transpose(self, dim0: int, dim1: int) -> "Sparse":
        return self.t() if (dim0 - dim1) % 2 else self

    def coalesce(self) -> "Sparse":
        if self._is_coalesced:
            return self
        entries, width = self._entries, self.shape[1]
        places, inverse = torch.unique(entries.rows * width + entries.columns, return_inverse=True)
        sums = torch.zeros_like(places, dtype=self.dtype).index_add(0, inverse, entries.values)
        return Sparse.of(torch.stack([places // width, places % width]), sums, self.shape, self.layout)

    def indices(self) -> Tensor:
        return torch.stack([self._listed.rows, self._listed.columns])

    def values(self) -> Tensor:
        return self._listed.values

    @property
    def _listed(self) -> _Entries:
        if not self._is_coalesced:
            raise NotImplementedError("the entries of a sparse matrix can only be read after coalesce()")
        return self._entries

    def to_dense(self) -> Tensor:
        entries = self._entries
        zeros = entries.values.new_zeros(self.shape)
        return zeros.index_put((entries.rows, entries.columns), entries.values, accumulate=True)

    def _with_values(self, change: Callable[[Tensor], Tensor]) -> "Sparse":
        both = (dataclasses.replace(item, values=change(item.values)) for item in (self._entries, self._transposed))
        entries, transposed = both
        return dataclasses.replace(self, _entries=entries, _transposed=transposed)

    def to(self, *args: Any, **kwargs: Any) -> "Sparse":
        return self._with_values(lambda values: values.to(*args, **kwargs))

    def float(self) -> "Sparse":
        return self.to(torch.float32)

    def __mul__(self, factor: Any) -> "Sparse":
        if getattr(factor, "ndim", 0):
            raise _refusal("element-wise product")
        return self._with_values(lambda values: values * factor)

    def __truediv__(self, divisor: Any) -> "Sparse":
        return self.__mul__(1 / divisor)

    def __matmul__(self, other: Tensor) -> Any:
        return _product(self, other)

    def _itself(self) -> "Sparse":
        return self

    T = mT = property(t)
    mm = mv = matmul = __matmul__
    __rmul__, _indices, _values = __mul__, indices, values
    detach = clone = cpu = to_sparse = to_sparse_coo = _itself
    to_sparse_csr = coalesce


def _product(a: Any, b: Any, reduce: str = "sum") -> Any:
    if isinstance(b, Sparse):
        if isinstance(a, Sparse):
            raise _refusal("product with a sparse one")
        return _product(b.t(), a.reshape(-1, a.shape[-1]).T).T.reshape(*a.shape[:-1], b.shape[1])
    if b.ndim == 1:
        return _product(a, b.unsqueeze(1)).squeeze(1)
    torch._check(b.ndim == 2 and a.shape[1] == b.shape[0], lambda: f"{a.shape} and {b.shape} can't be multiplied")
    entries = a._entries
    if reduce == "sum":
        return F.embedding_bag(entries.columns, b, entries.starts, mode="sum", per_sample_weights=entries.values)
    terms = b[entries.columns] * entries.values.unsqueeze(1)
    places = entries.rows.unsqueeze(1).expand_as(terms)
    return b.new_zeros(a.shape[0], b.shape[1]).scatter_reduce(0, places, terms, reduce, include_self=False)


def _add_product(x: Tensor, a: Any, b: Any, *, beta: float = 1, alpha: float = 1) -> Any:
    return _product(a, b) * alpha + (x * beta if beta else 0)


def _linear(input: Tensor, weight: Sparse, bias: Tensor | None = None) -> Any:
    return _product(input, weight.t()) + (0 if bias is None else bias)


_PRODUCTS: dict[str, Callable[..., Any]] = {
    "addmm": _add_product,
    "addmv": _add_product,
    "linear": _linear,
}
_PRODUCTS |= dict.fromkeys(["mm", "mv", "matmul", "spmm", "dsmm"], _product)


def _from_coordinates(indices: Any, values: Any, size: Any = None, *, dtype: Any = None, **_: object) -> Sparse:
    if size is None:
        raise NotImplementedError("sparse_coo_tensor needs its size")
    indices = torch.as_tensor(indices)
    matrix = Sparse.of(indices, torch.as_tensor(values, dtype=dtype), size, is_coalesced=False)
    is_inside = (indices >= 0).all() & (indices[0] < size[0]).all() & (indices[1] < size[1]).all()
    torch._assert_async(is_inside, "an index of a sparse matrix is outside its size")
    return matrix


def _from_dense(x: Tensor, *args: object, **kwargs: object) -> Any:
    if x.ndim != 2 or args or kwargs:
        return NotImplemented
    indices = x.nonzero().T
    return Sparse.of(indices, x[indices.unbind()], x.shape)


SUBSTITUTES: dict[object, Callable[..., Any]] = {
    torch.sparse_coo_tensor: _from_coordinates,
    Tensor.to_sparse: _from_dense,
    Tensor.to_sparse_coo: _from_dense,
    Tensor.to_sparse_csr: _from_dense,
}


def _is_sparse_matrix(value: Any) -> bool:
    return is_a(value, Tensor) and value.layout is not torch.strided and value.ndim == value.sparse_dim() == 2


def _stand_in(value: Any) -> Any:
    if type(value) is tuple and any(map(_is_sparse_matrix, value)):
        return tuple(map(_stand_in, value))
    if not _is_sparse_matrix(value):
        return value
    entries = value.detach().to_sparse_coo().coalesce()
    return Sparse.of(entries.indices(), entries.values(), value.shape, value.layout)


def put_in_stand_ins(model: nn.Module) -> None:
    """For all the sparse matrices that the model holds. Call this within `with_private_state`, which undoes it."""
    reach = Reach(model)
    if not any(map(_is_sparse_matrix, reach.objects.values())):
        return
    for module in model.modules():
        tables: Any = module._buffers, module._parameters
        for table in tables:
            vars(module).update({name: table.pop(name) for name in list(table) if _is_sparse_matrix(table[name])})
    for holder, content, _ in Reach(model).entries():
        changed = {label: _stand_in(item) for label, item in content.items()}
        if any(changed[label] is not item for label, item in content.items()):
            holder.write(changed)
