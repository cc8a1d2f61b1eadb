"""The latest advice, a page at a time. It is null while the first is being made."""

from collections import Counter

from fastapi import APIRouter, Response

from ..advice.desk import TheDesk
from ..http.access import TheCaller, needs
from .paging import Offset, answer, matches, page

router = APIRouter()


@router.get("/advice")
@needs("read")
async def advice(
    desk: TheDesk,
    caller: TheCaller,
    name: str | None = None,
    q: str = "",
    action: str = "",
    offset: Offset = 0,
) -> Response:
    if not (made := await desk.recent(caller, await desk.question(caller, name))):
        return answer(None)
    named = [row for row in made["workloads"] if not q or matches(q, f"{row['tenant']}/{row['name']}")]
    chosen = list(enumerate(row for row in named if action in ("", row["action"])))
    rows = page(chosen, offset, lambda each: each[0], lambda each: each[1])
    return answer({**made, "workloads": rows, "actions": Counter(row["action"] for row in named)})
