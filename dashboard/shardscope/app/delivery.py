"""Works around a race in Panel 1.9 that can leave a page showing a stale result until its next click.

Updates queued while earlier ones are being written get a task of their own. If the earlier task ends first, it
clears the flag that the later one looks for, and the updates stay in the queue.
"""

from bokeh.document import Document
from panel.io import document as panel_document


def deliver_every_update() -> None:
    """Does nothing on a Panel that no longer has these private names."""
    try:
        send = panel_document._dispatch_msgs
        queued, flagged = panel_document._WRITE_MSGS, panel_document._WRITE_BLOCK
    except AttributeError:
        return

    async def send_queued(doc: Document) -> None:
        if doc in queued:
            flagged[doc] = True
        await send(doc)

    panel_document._dispatch_msgs = send_queued
