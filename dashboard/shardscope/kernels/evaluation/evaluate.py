"""`shardscope.evaluate`: see what quantizing and sharding do to a trained model's answers."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import pandas as pd
import torch

from shardscope.checkpoints.hub import HubModel, parse_hub_id
from shardscope.core.errors import ShardscopeError
from shardscope.core.formats import Block
from shardscope.core.progress import progress_bar
from shardscope.kernels.devices import device_name, full_precision, memory_for, resolve_device
from shardscope.kernels.evaluation.loading import downloaded, load_network
from shardscope.kernels.evaluation.study import ANSWER_TOKENS, EXAMPLE_PROMPT, Answer, Study, study_of
from shardscope.kernels.evaluation.variants import networks_of, weight_error
from shardscope.kernels.evaluation.writing import AnswerWriter, scores
from shardscope.kernels.quantize.threads import unsplit_operators
from shardscope.kernels.records import Progress, stage
from shardscope.model.loading import config_paths, load_model
from shardscope.planning.planner import GpuSource, plan

MAX_ANSWER_TOKENS = 512
_COPIES_OF_THE_MLPS = 3
"""The copies are whole, naive and requantized. Strategies that lose nothing share the first."""
_BYTES_FOR_LOGITS_A_WORD = 4 * 4 * 1024


def evaluate(
    model: str | os.PathLike[str],
    *,
    quantize: str = "fp8_block",
    block: Block | None = None,
    tp: int = 8,
    prompt: str = EXAMPLE_PROMPT,
    ignore: str | Iterable[str] | None = None,
    gpu: GpuSource = "h100",
    engine: str = "vllm",
    max_new_tokens: int = ANSWER_TOKENS,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Run a small 16-bit model with its MLPs quantized, without calibration, and cut `tp` ways by each strategy.

    `model` is a folder, or a Hub id, which is downloaded. It runs on `device`, by default the GPU if there is one.
    The rows are `original`, `whole` (quantized, not cut) and the strategies of `prove`. The columns are:

    kl: the mean KL divergence from the original, in nats, over a fixed paragraph and the original's answer.
    same_token: the share of those positions at which the likeliest token is the original's.
    weight_error: the RMS error of the quantized weights, relative to their size. It is a poor guide to kl.
    text: the greedy answer to `prompt`.
    planned: whether `engine` on `gpu` loads such an MLP in this way. `attrs["note"]` says so in words.

    >>> answers = ss.evaluate("HuggingFaceTB/SmolLM2-135M-Instruct", tp=8, max_new_tokens=4, progress=False)
    >>> bool(answers.kl["naive"] > 5), bool(answers.kl["refined"] < 0.05)
    (True, True)
    """
    if not isinstance(model, str | os.PathLike):
        raise ShardscopeError(f"model must be a Hub id or a folder of weights, not a {type(model).__name__}.")
    what_if = load_model(model, quantize=quantize, block=block, ignore=ignore)
    study = study_of(plan(what_if, gpu=gpu, engine=engine, tp=tp))
    path = Path(model).expanduser()
    source = config_paths(path)[0].parent if os.path.exists(path) else parse_hub_id(what_if.name)
    with progress_bar(progress) as report:
        answers, ran_on = run_study(study, source, prompt, report, tokens=max_new_tokens, device=device)
    planned = {name for name, strategy in study.strategies.items() if strategy.planned}
    table = pd.DataFrame(
        map(asdict, answers.values()), list(answers), ["kl", "same_token", "weight_error", "text"]
    )
    table["planned"] = table.index.isin(planned)
    table.attrs["note"] = f"{study.engine_note} Measured here, on {ran_on}."
    return table.rename_axis("strategy")


def run_study(
    study: Study,
    source: Path | HubModel | None,
    prompt: str,
    progress: Progress,
    *,
    show: Callable[[dict[str, Answer]], object] = lambda answers: None,
    tokens: int = ANSWER_TOKENS,
    device: str | torch.device | None = None,
    use_token: bool = True,
) -> tuple[dict[str, Answer], str]:
    """Return the answers and the device's name. `show` is given the answers so far after every token."""
    model, place = study.plan.model, resolve_device(device)
    if source is None:
        raise ShardscopeError("model must be a Hub id or a folder of weights, not a config alone.")
    if not isinstance(prompt, str) or not prompt.strip():
        raise ShardscopeError("prompt must be some text.")
    if type(tokens) is not int or not 0 <= tokens <= MAX_ANSWER_TOKENS:
        raise ShardscopeError(f"max_new_tokens must be from 0 to {MAX_ANSWER_TOKENS}, not {tokens!r}.")
    if find_spec("transformers") is None:
        raise ShardscopeError("Running a model needs Transformers: pip install 'shardscope[evaluate]'.")

    loaded = 4 * sum(weight.values for weight in model.weights)
    vocabulary = max(weight.rows for weight in model.weights)
    copies = 4 * _COPIES_OF_THE_MLPS * sum(weight.values for weight in study.weights)
    needed = loaded + copies + _BYTES_FOR_LOGITS_A_WORD * vocabulary
    advice = "Choose a smaller model."
    threads = torch.get_num_threads() if place.type == "cpu" else 1
    with memory_for(needed, place, advice), full_precision(place), unsplit_operators():
        with memory_for(loaded, torch.device("cpu"), advice):  # The host loads it, whatever runs it.
            folder = (
                source if isinstance(source, Path) else downloaded(source, use_token, stage(progress, 0, 0.2))
            )
            progress(0.2, "Loading the model")
            network, tokenizer = load_network(folder, model.name, place)
        writer = AnswerWriter(network, tokenizer, prompt)
        networks = networks_of(study, network, stage(progress, 0.3, 0.55))
        streams = {each: writer.tokens(each) for each in networks.values()}
        written: dict[object, list[int]] = {each: [] for each in streams}
        with ThreadPoolExecutor(threads) as pool:
            for count in range(tokens):
                progress(0.55 + 0.3 * count / tokens, "Writing")
                latest = pool.map(lambda stream: list(islice(stream, 1)), streams.values())
                written = {each: old + new for (each, old), new in zip(written.items(), latest, strict=True)}
                show({name: Answer(writer.text(written[each])) for name, each in networks.items()})
        original, answers = writer.log_probabilities(network, written[network]), {}
        for count, each in enumerate(streams):
            progress(0.85 + 0.15 * count / len(streams), "Scoring")
            own = original if each is network else writer.log_probabilities(each, written[network])
            answers[each] = Answer(
                writer.text(written[each]), *scores(original, own), weight_error(network, each)
            )
    return {name: answers[each] for name, each in networks.items()}, device_name(place)
