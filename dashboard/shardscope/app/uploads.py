"""The configs, GPU profiles and launches that a visitor has brought, by the names that stand for them in a link."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from weakref import WeakKeyDictionary

from shardscope.core.gpu import Gpu
from shardscope.launches.pasted import PastedLaunch, launch_of
from shardscope.model.weights import Model
from shardscope.planning.plan import Plan
from shardscope.review.launches import launch_record
from shardscope.review.review import Upload

OWN = "own"
MOST_UPLOADS = 20

Uploads = Mapping[str, Upload]

_MODEL_NAMES: WeakKeyDictionary[Model, str] = WeakKeyDictionary()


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
        return _name_of(launch_record(item))
    return _name_of(item.to_dict()) if isinstance(item, Gpu) else model_name(item)


def model_name(model: Model) -> str:
    """A large config takes a while, but only once."""
    if model not in _MODEL_NAMES:
        _MODEL_NAMES[model] = _name_of([model.name, dict(model.documents)])
    return _MODEL_NAMES[model]


def _name_of(content: object) -> str:
    return f"{OWN}:{hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]}"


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
