"""`trimtab advise`."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Response

from trimtab.model.api.advice import Advice

from ..advice.desk import TheDesk
from ..http.access import TheCaller, needs

router = APIRouter()


@router.get("/advice", response_model=Advice)
@needs("read")
async def advise(
    desk: TheDesk,
    caller: TheCaller,
    name: Annotated[str | None, Query(min_length=1, max_length=1024)] = None,
) -> Response:
    """What every workload that the token sees should book, or one of them, and what that would free."""
    advice = await desk.fresh(caller, await desk.question(caller, name))
    # FastAPI's own encoding of thousands of rows would hold up the loop.
    return Response(msgspec.json.encode(advice), media_type="application/json")
