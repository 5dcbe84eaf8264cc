"""The configs and GPU profiles that a visitor has brought, by the names that stand for them in a link."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from weakref import WeakKeyDictionary

from shardscope.core.gpu import Gpu
from shardscope.model.weights import Model
from shardscope.planning.plan import Plan

OWN = "own"
MOST_UPLOADS = 20

Uploads = Mapping[str, Model | Gpu]

_MODEL_NAMES: WeakKeyDictionary[Model, str] = WeakKeyDictionary()


def uploads_of(plan: Plan) -> list[Model | Gpu]:
    """What a link to this plan cannot carry."""
    model, gpu = plan.model.unchanged, plan.gpu
    return [*([model] if model.origin == OWN else []), *([] if gpu.shipped else [gpu])]


def is_upload_name(text: str) -> bool:
    """Links of the first release say only `own`."""
    return text.partition(":")[0] == OWN


def upload_name(uploads: Uploads, item: Model | Gpu) -> str:
    """Such as own:3f9a01c2. It follows from the content, so it means the same in every browser."""
    if known := next((name for name, each in uploads.items() if each is item), None):
        return known
    return _name_of(item.to_dict()) if isinstance(item, Gpu) else model_name(item)


def model_name(model: Model) -> str:
    """A large config takes a while, but only once."""
    if model not in _MODEL_NAMES:
        _MODEL_NAMES[model] = _name_of([model.name, dict(model.documents)])
    return _MODEL_NAMES[model]


def _name_of(content: object) -> str:
    return f"{OWN}:{hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]}"


def with_uploads(uploads: Uploads, items: Iterable[Model | Gpu]) -> Uploads:
    """The same mapping if there is nothing new. Otherwise the oldest make room."""
    new = {name: item for item in items if (name := upload_name(uploads, item)) not in uploads}
    return dict([*uploads.items(), *new.items()][-MOST_UPLOADS:]) if new else uploads
