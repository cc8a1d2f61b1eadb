"""A commit that lands in a ledger which has lost what the view holds."""

from unittest.mock import AsyncMock

from tests.support.world import Sandbox, spec
from trimtab.changes import versions
from trimtab.ledger import codec
from trimtab.ledger.view import View
from trimtab.runtime import follower
from trimtab.runtime.service import Runtime


async def test_the_view_holds_it_afterwards(monkeypatch):
    ahead, rewound = Sandbox(nodes=5), Sandbox(nodes=1)
    ledger = rewound.ledger

    async def commit_entry(transaction, lease):
        return await ledger.commit(transaction, lease), codec.dump_entry(transaction)[0]

    async def read_view(*_):
        return View(await ledger.snapshot())

    ledger.commit_entry = commit_entry
    monkeypatch.setattr(follower, "read_view", read_view)
    runtime = Runtime("api", ahead.settings, None, ledger, AsyncMock(), ahead.view)
    await runtime.transact(lambda draft: versions.apply_workload(draft, spec()))
    assert (list(runtime.view.workloads), list(runtime.view.nodes)) == (["default/web"], ["n1"])
