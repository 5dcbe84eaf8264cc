"""The new checkpoint on paper: its sizes, its config and every tensor. All refusals come from here."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from shardscope.advice.leaving_out import without_blocking_weight
from shardscope.advice.padding import MLP_ROLES, describe, grown, least_padding, other_formats, widths
from shardscope.checkpoints.matrices import Matrix, gptq_zero_offset, group_tensors
from shardscope.checkpoints.survey import Survey
from shardscope.core.errors import ShardscopeError
from shardscope.core.findings import Status
from shardscope.core.numbers import listed
from shardscope.engines.vllm.linear_rules import BLOCK_SCALES_RENAMED
from shardscope.model.building import LIKE, model_from_documents
from shardscope.model.tensor_check import with_tensors
from shardscope.model.tensors import TENSORS, Tensors, change_fields
from shardscope.model.weights import Model, Role
from shardscope.model.what_if import resized, what_if
from shardscope.padding.dialects import WITHOUT_CALIBRATION, Dialect, choose_dialect
from shardscope.padding.files import WeightFile, lay_out
from shardscope.padding.pieces import Piece, copied
from shardscope.padding.quantizing import Quantizer
from shardscope.padding.targets import find_targets
from shardscope.padding.zeros import Padder
from shardscope.planning.plan import Plan
from shardscope.planning.planner import plan as make_plan

_INTERLEAVED = ("GptOssForCausalLM",)


@dataclass(frozen=True)
class Design:
    plan: Plan
    sizes: dict[str, tuple[int, int]]
    config: dict[str, Any]
    files: tuple[WeightFile, ...]
    """There are no files if nothing needs to change."""
    notes: tuple[str, ...]


def design(asked: Plan, found: Survey, name: str) -> Design:
    """Design the checkpoint `name` for the launch `asked`, which has the source's model or a what-if of it."""
    source, changes = asked.model.unchanged, asked.model.what_if
    _check_request(asked.model)
    _check_scale_names(asked)
    modules, wished = group_tensors(found.tensors.values()), asked
    dialect, quantization = None, {}
    if changes.get("quantize") in WITHOUT_CALIBRATION and not changes.get("at_load"):
        dialect = choose_dialect(asked.model.main_format, asked.release.engine)
        quantization = {"quantization_config": dialect.config(_ignored(asked.model, modules))}
        stored = {**source.documents, "config.json": source.documents["config.json"] | quantization}
        model = model_from_documents(stored, source.name)
        asked = asked.replace(model=what_if(model, edit=changes.get("edit")))
    try:
        padded = _working(asked, keep=bool(changes.get("edit")))
    except ShardscopeError as error:
        raise ShardscopeError(" ".join((str(error), *_offer_to_ignore(wished)))) from None
    sizes = grown(source, padded.model)
    calibrated = "quantize" in changes and not (dialect or "at_load" in changes)
    notes = (*_notes(asked, bool(sizes), calibrated=calibrated), *_offer_to_ignore(wished))
    if not (sizes or dialect):
        return Design(padded, {}, {}, (), notes)

    config = _resized(source, sizes) | quantization
    before = asked.model.unchanged if dialect else source
    after = what_if(before, edit={field: new for field, (_, new) in sizes.items()})
    pieces = {piece.source.name: piece for piece in _pieces(before, after, modules, dialect)}
    files = tuple(_lay_out(found, pieces))
    if any(len(piece.outputs) > 2 for piece in pieces.values()):
        notes += (
            "Each stack of experts is written expert by expert, as the engines load them. "
            "For some architectures, such as Gemma 4, transformers reads only stacks.",
        )
    if dialect and dialect.method == "mxfp8":
        notes += ("MXFP8 is written under SGLang's names, which vLLM does not load. For vLLM, pad again.",)
    documents = {key: value for key, value in source.documents.items() if key != TENSORS}
    result = with_tensors(
        model_from_documents(documents | {"config.json": config}, name),
        Survey({file.name: file.tensors for file in files}, []),
    )
    if faults := Tensors.of(result.documents).findings:
        raise ShardscopeError(f"The result would not agree with its config: {faults[0].message}.")
    if not dialect and "quantize" in changes:
        result = what_if(result, **{key: value for key, value in changes.items() if key != "edit"})  # type: ignore[arg-type]
    config.pop(LIKE, None)
    return Design(padded.replace(model=result), sizes, config, files, notes)


def _check_request(model: Model) -> None:
    source, changes = model.unchanged, model.what_if
    if faults := Tensors.of(source.documents).findings:
        raise ShardscopeError(f"{source.name} cannot be padded as it is: {faults[0].message}.")
    if not source.described:
        raise ShardscopeError(
            f"Shardscope does not know where {source.architecture} keeps its MLPs. "
            "If it is built like an architecture that it models, name that with --like."
        )
    if "block" in changes and "quantize" not in changes:
        raise ShardscopeError(
            "Padding never requantizes. For another block size, start from the 16-bit model."
        )
    own = widths(source)
    for field, size in changes.get("edit", {}).items():
        if field not in own:
            raise ShardscopeError(f"{field} cannot be padded safely. Only {listed(own)} can.")
        if size < own[field]:
            raise ShardscopeError(f"{field} is {own[field]}. Making it {size} would discard weights.")


def _check_scale_names(plan: Plan) -> None:
    """The rules decide even with --ask, since an engine that is asked sees no tensor's name."""
    ruled = make_plan(plan.model, **plan.chosen) if plan.by_engine else plan
    if finding := next((each for each in ruled.findings if each.rule == BLOCK_SCALES_RENAMED.id), None):
        raise ShardscopeError(
            f"vLLM cannot load {plan.model.main_format.label} for this model: {finding.message}. "
            "It does load fp8_channel and mxfp8: give one of those to --quantize, with the 16-bit model."
        )


def _working(plan: Plan, keep: bool) -> Plan:
    """Return the plan with the least padding that works. With `keep`, sizes that work are not improved on."""
    padded = None if keep and plan.works else least_padding(plan)
    if padded and padded.works:
        return padded
    if plan.works:
        return plan
    if padded:
        raise ShardscopeError(
            f"With {describe(grown(plan.model, padded.model))} it loads, but that is not enough. {padded.verdict}"
        )
    if plan.status.loads or plan.status is Status.UNKNOWN:
        raise ShardscopeError(f"Padding does not help. {plan.verdict}")
    failures = [each for each in plan.findings if not each.status.loads]
    for finding in failures:
        if finding.weight and plan.weights[finding.weight].weight.has_heads:
            advice = "Heads cannot be padded safely: `shardscope check` lists other ways out."
            raise ShardscopeError(f"{finding.message}. {advice}")
    mlps = {weight.name for weight in plan.model.weights if weight.role in MLP_ROLES}
    cause = next((each for each in failures if each.weight not in mlps), plan.findings[0])
    raise ShardscopeError(f"No padding of the MLPs makes it load: {cause.message}.")


def _offer_to_ignore(plan: Plan) -> Iterator[str]:
    if found := without_blocking_weight(plan):
        flags = shlex.join(word for name in found[0] for word in ("--ignore", name))
        yield f"With {listed(found[0])} left in 16 bits, it loads at its own widths: add {flags}."


def _notes(asked: Plan, pads: bool, *, calibrated: bool) -> Iterator[str]:
    if calibrated:
        only_padded = "The weights are only padded, and stay in 16 bits: quantize the result"
        then = only_padded if pads else "Quantize the source"
        yield (
            f"{asked.model.main_format.label} is made with calibration data. "
            f"{then} with llm-compressor (https://github.com/vllm-project/llm-compressor)."
        )
    if (
        pads
        and not asked.works
        and (other := next((each for _, each in other_formats(asked) if each.works), None))
    ):
        yield f"Quantized from its 16-bit weights as {other.model.main_format.label}, it would load at its own widths."


def _ignored(model: Model, modules: Mapping[str, Matrix]) -> list[str]:
    """The engines take every linear layer that is not listed for a quantized one: routers and towers too."""
    targets = find_targets(model, model, modules)
    quantized = {module for module, target in targets.items() if target.weight.format.quantized}
    stored = [module for module, matrix in modules.items() if matrix.is_matrix and module not in quantized]
    # A tower, or a stack of experts, is stored under other names than the engines look for.
    renamed = (w for w in model.weights if w.role is Role.VISION or (w.experts and not w.format.quantized))
    described = [
        name.format(n) for weight in renamed for name in weight.modules for n in weight.layers or (0,)
    ]
    return sorted({"lm_head", *stored, *described})


def _resized(model: Model, sizes: Mapping[str, tuple[int, int]]) -> dict[str, Any]:
    def resize(fields: dict[str, Any]) -> dict[str, Any]:
        for name, (old, new) in sizes.items():
            if fields.get(name) == old:
                fields = fields | resized(model, fields, name, new)
        return fields

    return change_fields(model.documents["config.json"], resize)


def _pieces(
    before: Model, after: Model, modules: Mapping[str, Matrix], dialect: Dialect | None
) -> Iterator[Piece]:
    """Yield the pieces of the tensors that change. Of two pieces for one tensor, the later counts."""
    zero_offset = gptq_zero_offset(before.documents)
    for target in find_targets(before, after, modules).values():
        interleaved = before.architecture in _INTERLEAVED and target.parts > 1
        if target.grows:
            yield from Padder(target, interleaved, zero_offset).pieces()
        if dialect and target.weight.format.quantized:
            yield Quantizer(target, dialect).piece()


def _lay_out(found: Survey, pieces: Mapping[str, Piece]) -> Iterator[WeightFile]:
    for file, header in found.files.items():
        for name, tensor in header.items():
            if name in pieces and pieces[name].source != tensor:
                raise ShardscopeError(f"{name} is in both {file} and {pieces[name].source.file}.")
        yield lay_out(file, (pieces.get(name) or copied(tensor) for name, tensor in header.items()))
