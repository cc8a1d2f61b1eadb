"""The client: where the api is, and all the requests that it takes."""

from pathlib import Path

from ..model.api.listings import Outage
from .requests.access import AccessRequests
from .requests.documents import DocumentRequests
from .requests.nodes import NodeRequests
from .requests.observing import ObservingRequests
from .requests.runs import RunRequests
from .requests.upkeep import UpkeepRequests
from .requests.volumes import VolumeRequests
from .requests.workloads import WorkloadRequests
from .transport import Transport, find_cluster


class Client(
    AccessRequests,
    DocumentRequests,
    NodeRequests,
    ObservingRequests,
    RunRequests,
    UpkeepRequests,
    VolumeRequests,
    WorkloadRequests,
):
    """A synchronous client, safe to share between threads. It raises subclasses of `TrimtabError`.

    A workload is named by tenant/name, or by its name alone if that is unambiguous. An id may be
    shortened to a unique prefix. Durations are written as in documents: `90s`, `10m`.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, ca_file: str | Path | None = None
    ) -> None:
        """Without arguments it uses TRIMTAB_URL and TRIMTAB_TOKEN, a saved login, or the local cluster.

        `ca_file` holds the cluster's CA, in place of the one saved for that URL. Empty, it ignores that one.
        """
        url, token, known_ca = find_cluster(url, token)
        super().__init__(
            Transport(url, token, known_ca if ca_file is None else Path(ca_file) if ca_file else None)
        )
        self.url = self._transport.url

    @property
    def outages(self) -> list[Outage]:
        """What of the control plane did not work, as of the last answer. It asks nothing."""
        return self._transport.outages
