"""The base classes of the page's parts."""

from typing import Any

import param
from panel.viewable import Viewer


class Component(Viewer):
    """A component builds its `layout`, and can then be put wherever Panel takes an object."""

    layout: Any

    def __panel__(self) -> Any:
        return self.layout


class Tab(Component):
    shown: bool = param.Boolean(True, doc="While it is hidden, changes are noted but not drawn.")  # type: ignore[assignment]
