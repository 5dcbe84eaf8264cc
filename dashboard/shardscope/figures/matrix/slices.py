"""The ruler of one axis of a split: the checkpoint's blocks, the GPUs' slices, and what loading changes."""

from shardscope.core.findings import Finding, Status
from shardscope.core.formats import WHOLE, Block, Format
from shardscope.core.numbers import ceil_div, counted
from shardscope.engines.placement import Placement
from shardscope.figures.matrix.lanes import (
    Share,
    Shares,
    SplitExplanation,
    Units,
    gpus,
    holders,
    number,
)
from shardscope.model.weights import Parallel, Part, Role
from shardscope.sharding.geometry import Cut, Split

PADDING = "Padding is zeros added to reach a size that the kernel accepts. It changes no result."


def cuts_count(placed: Placement) -> bool:
    """A shard edge inside a block is no cut if GPUs quantize their own shards, or keep every scale."""
    harmless = placed.status.loads and not (placed.split and placed.split.refined)
    return not (harmless or _at_load(placed.weight.format))


def stored_block(fmt: Format) -> Block | None:
    return None if _at_load(fmt) else fmt.block


def _at_load(fmt: Format) -> bool:
    return fmt.method == "online"


def about_scales(fmt: Format) -> str:
    if _at_load(fmt):
        return "The checkpoint has 16 bits and no scales. Each GPU quantizes its own shard as it loads."
    if fmt.kind == "unknown":
        return "The format of this weight is not modelled, so no blocks are drawn."
    if fmt.block is None:
        return "16-bit weights have no scales, so there are no blocks to cut."
    scale = f"one scale, which turns their {fmt.bits}-bit codes into values"
    rows, columns = fmt.block
    if columns == WHOLE:
        return f"All the weights of {'a row' if rows else 'the matrix'} share {scale}. GPUs can copy it."
    who = f"a {rows}×{columns} block" if rows > 1 else f"a group of {columns} in a row"
    return f"The weights in {who} share {scale}. So it must stay on one GPU."


def sliced_part(split: Split, finding: Finding) -> int | None:
    """Return the part whose slices show the finding, or None if it is about all parts together, or a tile."""
    by_columns = finding.unit == "columns"
    stored, loaded = (block and block[by_columns] for block in (split.weight.format.block, split.block))
    cuts = (split.columns,) if by_columns else split.rows
    for index, cut in enumerate(cuts):
        even = cut.total * cut.copies // split.tp_size
        if finding.size not in (cut.step, even):
            continue
        if finding.status is Status.PADDED:
            shown = cut.allocated > even and all(other.allocated > even for other in cuts)
        elif finding.status is Status.REFINED:
            shown = stored != loaded
        else:
            shown = (
                finding.unit == split.axis and finding.multiple == stored and bool(split.cut_blocks(index))
            )
        if shown:
            return index
    return None


def explain_slices(
    split: Split, measure: str = "", index: int | None = None, *, cuts: bool
) -> SplitExplanation:
    """Explain part `index` along `measure`, by default where there is most to see. `cuts` marks cut blocks."""
    weight = split.weight
    measure = measure or _telling_axis(split)
    by_columns = measure == "columns"
    if index is None:
        index = 0 if by_columns else _telling_part(split)
    cut = split.columns if by_columns else split.rows[index]
    part = Part("", weight.columns, weight.column_heads) if by_columns else weight.parts[index]
    sliced = cuts and measure == split.axis
    stored = _units(weight.format, part, measure, split.cut_blocks(index) if sliced else ())
    pieces = split.tp_size // cut.copies
    recut = cut.step * pieces > cut.total

    lanes: list[Units | Shares] = [stored]
    if not recut or cut.allocated > cut.step:
        title = "Cut anew" if recut else f"Split over {split.tp_size} GPUs" if pieces > 1 else "On each GPU"
        lanes.append(Shares(title, f"{cut.step} {measure} each", _shares(split, cut, loaded=False)))
    loaded_side = split.block[by_columns] if split.block else 0
    if split.refined and loaded_side not in (WHOLE, 1, stored.side):
        note = f"{ceil_div(cut.total, loaded_side)} {stored.noun}s of {loaded_side}"
        still_cut = split.cut_blocks(index, loaded=True) if sliced else ()
        lanes.append(Units("Refined scales", note, stored.noun, cut.total, loaded_side, still_cut))
    elif recut or cut.allocated > cut.step:
        title = "Cut anew" if cut.allocated == cut.step and weight.role is not Role.VOCAB else "After padding"
        lanes.append(Shares(title, f"{cut.allocated} {measure} each", _shares(split, cut, loaded=True)))

    named = f" of {part.name}" if len({p.rows for p in weight.parts}) > 1 and not by_columns else ""
    width = f"{cut.total} {measure}{named}"
    if recut:
        headline = _recut_headline(width, split, cut, pieces)
    else:
        headline = _headline(width, cut, pieces, stored, lanes[-1], part)
    detail = about_scales(weight.format)
    if isinstance(lanes[-1], Units):
        detail = (
            f"Each {stored.noun} shares one scale. Refining copies it onto smaller ones, which no edge cuts."
        )
    elif recut and weight.role is not Role.VOCAB:
        whole = f"{'block' if stored.noun == 'block' else 'group'}s of {weight.format.group}"
        detail = f"An even split would give {number(cut.total / pieces)} each, and cut {whole}. {PADDING}"
    elif split.padded and not stored.cut:
        detail = PADDING
    elif cut.copies > 1 and pieces > 1 and not stored.cut:
        detail = "A head cannot be cut, so with fewer heads than GPUs, neighbouring GPUs hold copies."
    return SplitExplanation(
        headline, detail, measure, tuple(lanes), tuple(range(cut.step, cut.total, cut.step))
    )


def _telling_axis(split: Split) -> str:
    """Return the axis that the layer's parallelism slices, unless only the other is padded."""
    own, other = ("columns", "rows") if split.weight.parallel is Parallel.ROW else ("rows", "columns")
    cuts = {"rows": split.rows, "columns": (split.columns,)}
    if split.padded and not any(cut.span(split.tp_size - 1).padding for cut in cuts[own]):
        return other
    return own


def _telling_part(split: Split) -> int:
    """Return the first part with cut blocks, or else with padding, or else with copies."""

    def interest(index: int) -> tuple[bool, ...]:
        cut = split.rows[index]
        return bool(split.cut_blocks(index)), cut.span(split.tp_size - 1).padding > 0, cut.copies > 1

    return max(range(len(split.rows)), key=interest)


def _units(fmt: Format, part: Part, measure: str, cut: tuple[int, ...]) -> Units:
    block = stored_block(fmt)
    side = block[measure == "columns"] if block else WHOLE
    if side > 1:
        noun = "group" if block and block[0] == 1 else "block"
        note = f"{counted(ceil_div(part.rows, side), noun)} of {side}"
        return Units("Checkpoint", note, noun, part.rows, side, cut)
    if part.heads:
        noun, width = part.unit.removesuffix("s"), max(1, part.rows // part.heads)
        return Units("Checkpoint", f"{counted(part.heads, noun)} of {width}", noun, part.rows, width)
    label = (
        ("scales for each row" if side else "one scale") if block else "16 bits" if fmt.block else fmt.label
    )
    return Units("Checkpoint", f"{part.rows} {measure}", "matrix", part.rows, part.rows, labels=(label,))


def _shares(split: Split, cut: Cut, *, loaded: bool) -> tuple[Share, ...]:
    shares = []
    for piece in range(split.tp_size // cut.copies):
        span = cut.span(piece * cut.copies)
        start, padding = (piece * cut.allocated, span.padding) if loaded else (span.start, 0)
        shares.append(Share(start, span.size, padding, holders(split, cut, piece)))
    return tuple(shares)


def _recut_headline(width: str, split: Split, cut: Cut, pieces: int) -> str:
    if split.weight.role is Role.VOCAB:
        padded = cut.step * pieces
        each = f", so that {pieces} GPUs get {cut.step} each" if pieces > 1 else ""
        return f"{width}, one for each token, are padded with {padded - cut.total} zeros to {padded}{each}"
    empty = range(ceil_div(cut.total, cut.step), pieces)
    rest = f"{gpus(empty)} {'holds' if len(empty) == 1 else 'hold'} only zeros" if empty else ""
    if cut.allocated > cut.step:
        padding = f"and padded with {cut.allocated - cut.step} zeros to {cut.allocated}"
        return f"{width} are cut anew at {cut.step} for each GPU, {padding}{rest and f': {rest}'}"
    return f"{width} are cut anew at {cut.step} for each GPU: {rest or 'zeros fill the last one'}"


def _headline(width: str, cut: Cut, pieces: int, stored: Units, last: Units | Shares, part: Part) -> str:
    share = f"{width} ÷ {pieces} GPUs = {cut.step} each" if pieces > 1 else f"A GPU holds all {width}"
    in_units = (
        f"{number(cut.step / stored.side)} {stored.noun}{'s' * (cut.step != stored.side)} of {stored.side}"
    )
    padding = f"padded with {cut.allocated - cut.step} zeros to {cut.allocated}"
    if isinstance(last, Units):
        return f"{share}, which is {in_units}: the scales are refined to {last.noun}s of {last.side}"
    if stored.cut:
        outcome = f"{len(stored.cut)} of the {ceil_div(cut.total, stored.side)} {stored.noun}s"
        return f"{share}, which is {in_units}: {outcome} {'is' if len(stored.cut) == 1 else 'are'} cut"
    if cut.allocated > cut.step:
        return f"{share}, {padding}"
    if pieces == 1:
        return f"{share}: nothing is cut"
    if cut.copies > 1:
        return f"{part.heads} {part.unit} for {pieces * cut.copies} GPUs: each is copied to {cut.copies} GPUs"
    if stored.noun == "matrix":
        return f"{share}: an even split"
    if cut.step % stored.side:
        return f"{share}, which is {in_units}, but every GPU gets the scales that it needs"
    return f"{share}, exactly {in_units}: no {stored.noun} is cut"
