"""A progress bar for long calls from Python."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 1


@contextmanager
def progress_bar(shown: bool) -> Iterator[Callable[[float, str], None]]:
    """Yield a function that takes the share done and the next step. Work that ends soon shows nothing."""
    from tqdm import tqdm

    # Jupyter paints stderr red, and a script's stdout may be its result.
    stream, hidden = (sys.stdout, False) if "ipykernel" in sys.modules else (sys.stderr, None)
    with tqdm(
        total=1,
        file=stream,
        disable=hidden if shown else True,
        delay=_QUIET_SECONDS,
        leave=False,
        miniters=0,
        bar_format="{percentage:3.0f}% {bar:20} {desc}",
    ) as bar:

        def progress(share: float, step: str) -> None:
            bar.set_description_str(step, refresh=False)
            bar.update(share - bar.n)

        yield progress
