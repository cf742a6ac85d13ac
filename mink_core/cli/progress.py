"""Progress reporting for long loops."""

import logging
from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

Item = TypeVar("Item")

_LOG_INTERVAL = 100
logger = logging.getLogger(__name__)


def track_progress(items: Sequence[Item], title: str, completed_count: int = 0) -> Iterator[Item]:
    """Yield `items` with a progress bar on a terminal, and elsewhere with a log line every 100 items."""
    console, total_count = Console(stderr=True), completed_count + len(items)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(title, total=total_count, completed=completed_count)
        for count, item in enumerate(items, completed_count + 1):
            yield item
            progress.advance(task)
            if not console.is_terminal and count % _LOG_INTERVAL == 0:
                logger.info(f"{title}: {count} of {total_count}")
