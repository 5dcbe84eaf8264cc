"""The configs, GPU profiles and launches that a visitor has brought, by the names that stand for them in a link."""

from collections.abc import Iterable, Mapping

from shardscope.core.files import digest_of
from shardscope.core.gpu import Gpu
from shardscope.launches.pasted import PastedLaunch, launch_of
from shardscope.planning.plan import Plan
from shardscope.review.launches import launch_record
from shardscope.review.review import Upload

OWN = "own"
MOST_UPLOADS = 20

Uploads = Mapping[str, Upload]


def uploads_of(plan: Plan) -> list[Upload]:
    """A link to the plan cannot carry these."""
    model, gpu, launch = plan.model.unchanged, plan.gpu, launch_of(plan)
    return [
        *([model] if model.origin == OWN else []),
        *([] if gpu.shipped else [gpu]),
        *([launch] if launch else []),
    ]


def is_upload_name(text: str) -> bool:
    """Links of the first release say only `own`."""
    return text.partition(":")[0] == OWN


def upload_name(uploads: Uploads, item: Upload) -> str:
    """Return a name such as own:3f9a01c2. It follows from the content, so it means the same in every browser."""
    if known := next((name for name, each in uploads.items() if each is item), None):
        return known
    if isinstance(item, PastedLaunch):
        return f"{OWN}:{digest_of(launch_record(item))}"
    return f"{OWN}:{digest_of(item.to_dict()) if isinstance(item, Gpu) else item.digest}"


def with_uploads(uploads: Uploads, items: Iterable[Upload]) -> Uploads:
    """The mapping stays the same if there is nothing new. The oldest make room, but never a config for a launch."""
    new = {name: item for item in items if (name := upload_name(uploads, item)) not in uploads}
    if not new:
        return uploads
    pairs = [*uploads.items(), *new.items()]
    kinds = (
        [pair for pair in pairs if isinstance(pair[1], PastedLaunch) == is_launch]
        for is_launch in (False, True)
    )
    return dict(pair for kind in kinds for pair in kind[-MOST_UPLOADS:])
