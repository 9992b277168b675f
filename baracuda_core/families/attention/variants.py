"""A problem's variants, as the nodes that kernels are generated from."""

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import bool_, int32
from baracuda_core.families.attention.problem import Problem
from baracuda_core.ir.formula import Reader
from baracuda_core.ir.operands import Constant, Input
from baracuda_core.schedules.attention.mods import PAIR, Mods, UncheckedTable

_SCORE = """
s = product
s = s if cap is None else cap * tanh(s * inverse_cap)
s = s if slopes is None else fma(-slopes, cast(abs(i + shift - j)), s)
s = s if added is None else s + added
s"""
_BLOCK_MASK = "blocks[i // height * columns + j // width]"


def mods_of(
    p: Builder, problem: Problem, grad_mask: Ref | None = None, grad_slopes: Ref | None = None
) -> Mods:
    """The backward pass adds the cotangents of the mask and the slopes to these, which broadcast
    over the pairs."""
    options, mask, slopes = problem.options, problem.mask, problem.slopes
    mods = Mods(problem.pairs_shape(), problem.query.dtype)
    wide, flags = mods.product.dtype, mask and mask.dtype is bool_
    values = {
        "cap": options.softcap or None,
        "inverse_cap": 1 / options.softcap if options.softcap else None,
        "slopes": slopes and slopes.unsqueeze(-1).unsqueeze(-1),
        "added": None if flags else mask,
    }
    scope = {name: None if value is None else mods.read(value) for name, value in values.items()}
    (score,) = Reader({**PAIR, "product": mods.product, **scope}, wide).results(_SCORE)
    # Without a mod, kernels take the greatest product before they scale it.
    if score is not mods.product or not problem.scale > 0:
        mods.score = score
    for source, target in ((scope["added"], grad_mask), (scope["slopes"], grad_slopes)):
        if source and target:
            mods.differentiate(source, target)

    if options.tile:
        *lead, down, across = (1, 1, *mask.shape)[-4:-2] + problem.mask_shape()[2:]
        blocks = mask.broadcast_to((*lead, down, across)).reshape(*lead, 1, down * across)
        numbers = dict(zip(("height", "width", "columns"), (*options.tile, across)))
        scope = {name: mods.read(Constant(n, int32)) for name, n in numbers.items()}
        scope["blocks"] = mods.read(UncheckedTable(blocks, -1, p.bad_index("block_mask")))
        (mods.mask,) = Reader({**PAIR, **scope}, wide).results(_BLOCK_MASK)
        mods.granule = options.tile
    elif flags:
        mods.mask = mods.read(Input(mask, bool_))
    return mods
