"""A tensor inside a plan: a view of a slot, whose address is known only when the plan runs."""

from collections.abc import Sequence

from baracuda_core.base import geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.base.value import Value


class Ref(Value):
    __slots__ = ("offset", "slot", "writable")
    slot: int
    offset: int  # in bytes
    writable: bool

    def view(
        self,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        offset: int = 0,
        dtype: DType | None = None,
    ) -> "Ref":
        """The same memory from `offset` bytes on. Strides are row-major by default."""
        ref = Ref.__new__(Ref)
        ref.device, ref.align, ref.weak = self.device, self.align, self.weak
        ref.ops, ref.slot, ref.writable = self.ops, self.slot, self.writable
        ref.shape, ref.dtype, ref.offset = tuple(shape), dtype or self.dtype, self.offset + offset
        ref.strides = geometry.contiguous_strides(shape) if strides is None else tuple(strides)
        if offset % VECTOR_BYTES:
            ref.align = min(self.align, offset & -offset)
        return ref

    def coincides(self, other: "Ref") -> bool:
        """For a result and an input that its SKU lists as `in_place`: whether they are one."""
        return self.slot == other.slot and self.offset == other.offset

    # The views below skip the registry, because planning time counts.

    def reshape(self, *shape: int) -> "Ref":
        """A view if the strides allow one, else a copy."""
        if shape == self.shape and 0 not in shape and 1 not in shape:
            return self.view(shape, self.strides)
        strides = (
            None if -1 in shape else geometry.reshaped_strides(self.shape, self.strides, shape)
        )
        return super().reshape(*shape) if strides is None else self.view(shape, strides)

    def broadcast_to(self, shape: Shape) -> "Ref":
        return self.view(shape, geometry.broadcast_strides(self.shape, self.strides, shape))

    def permute(self, *dims: int) -> "Ref":
        return self.view([self.shape[d] for d in dims], [self.strides[d] for d in dims])

    @property
    def mT(self) -> "Ref":
        if len(self.shape) < 2:
            return super().mT
        (*batch, rows, columns), (*steps, row_step, column_step) = self.shape, self.strides
        return self.view((*batch, columns, rows), (*steps, column_step, row_step))

    def narrow(self, dim: int, start: int, length: int) -> "Ref":
        dim %= self.ndim
        offset = start * self.strides[dim] * self.dtype.itemsize
        return self.view(geometry.replaced(self.shape, dim, length), self.strides, offset)

    def select(self, dim: int, index: int) -> "Ref":
        return self.narrow(dim, index, 1).squeeze(dim)
