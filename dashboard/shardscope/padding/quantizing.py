"""A 16-bit matrix through the quantize-and-pad kernels. Torch is imported only when one is written."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from shardscope.checkpoints.headers import TensorHeader
from shardscope.core.errors import ShardscopeError
from shardscope.core.formats import scale_grid
from shardscope.model.weights import Role
from shardscope.padding.dialects import Dialect
from shardscope.padding.pieces import Piece, SquaredError, reshaped
from shardscope.padding.reader import Reader, Writer
from shardscope.padding.targets import Target

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Quantizer:
    """A stack is written expert by expert and part by part, which is how the engines load quantized experts."""

    target: Target
    dialect: Dialect

    def piece(self) -> Piece:
        matrix, weight = self.target.matrix, self.target.weight
        values, dialect, format = matrix.values, self.dialect, self.dialect.format
        rows, columns = self._padded_shape
        if matrix.encoding != "16bit" or set(matrix.tensors) - {"weight", "bias"}:
            raise ShardscopeError(f"{values.name} cannot be quantized: it is not a plain 16-bit matrix.")
        if weight.experts and (weight.has_bias or (matrix.experts and not self._has_known_names)):
            raise ShardscopeError(
                f"{values.name} cannot be quantized: we know no way to store these experts as {format.label}."
            )
        if weight.role is Role.ATTENTION and 1 < len(weight.modules) < len(weight.parts):
            raise ShardscopeError(
                f"{values.name} cannot be quantized: the engines fuse it with tensors that we do not know."
            )
        if format.kind == "mxfp8" and columns % format.group:
            raise ShardscopeError(f"{values.name} cannot be {format.label}: it has {columns} columns.")
        grid = scale_grid(rows, columns, format.block or (1, 1))
        outputs: list[TensorHeader] = []
        for module in self._modules():
            outputs.append(reshaped(values, (rows, columns), f"{module}.weight", "F8_E4M3"))
            outputs.append(reshaped(values, grid, f"{module}.{dialect.scale_suffix}", dialect.scale_dtype))
        return Piece(values, tuple(outputs), self._write)

    @property
    def _has_known_names(self) -> bool:
        """Tell whether the engines look for this family's experts under the names that `_modules` gives."""
        first = self._modules()[0]
        return any(first.endswith(module.partition("{}")[2]) for module in self.target.weight.modules)

    @property
    def _padded_shape(self) -> tuple[int, int]:
        target = self.target
        rows, columns = target.matrix.shape(4)
        added = target.new_width - target.width
        if target.grows_rows:
            rows += target.parts * added
        else:
            columns += added
        return rows // target.parts if target.matrix.experts else rows, columns

    def _modules(self) -> list[str]:
        matrix = self.target.matrix
        if not matrix.experts:
            return [matrix.module]
        parent, _, projection = matrix.module.rpartition(".")
        names = ("gate_proj", "up_proj") if self.target.parts == 2 else (projection,)
        return [f"{parent}.{expert}.{name}" for expert in range(matrix.experts) for name in names]

    def _matrices(self, reader: Reader) -> Iterator["Tensor"]:
        """Yield a matrix for each of `_modules`."""
        import torch

        from shardscope.kernels.devices import resolve_device
        from shardscope.kernels.live.stored import PLAIN

        target, matrix, values = self.target, self.target.matrix, self.target.matrix.values
        size = values.nbytes // (matrix.experts or 1)
        for start in range(0, values.nbytes, size):
            w = torch.frombuffer(bytearray(reader.read(values, start, size)), dtype=PLAIN[values.dtype])
            w = w.to(resolve_device()).view(values.shape[-2:])
            w = w.T.contiguous() if matrix.transposed else w
            if matrix.experts:
                yield from w.chunk(target.parts)
            elif target.parts > 1 and target.grows:
                # The kernels start new blocks with each part, and a fused matrix is read as one grid.
                added = (0, 0, 0, target.new_width - target.width)
                yield torch.nn.functional.pad(w.unflatten(0, (target.parts, -1)), added).flatten(0, 1)
            else:
                yield w

    def _write(self, reader: Reader, out: Writer) -> SquaredError:
        import torch

        from shardscope.kernels.quantize.dispatch import quantize

        format, difference, weights = self.dialect.format, 0.0, 0.0
        for w in self._matrices(reader):
            if not w.isfinite().all():
                raise ShardscopeError(f"{self.target.matrix.values.name} holds NaN or infinity.")
            quantized = quantize(w, format.kind, block=format.block, pad_to=self._padded_shape)
            for tensor in (quantized.data, quantized.scales):
                out.write(tensor.contiguous().view(torch.uint8).cpu().numpy().data)
            changed = quantized.dequantize()[: w.shape[0], : w.shape[1]].sub_(w)
            difference += changed.square_().sum().item()
            weights += w.float().square().sum().item()
        return SquaredError(difference, weights)
