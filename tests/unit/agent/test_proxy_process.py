"""What the agent keeps on disk for its proxy."""

from trimtab.model.settings import AgentSettings
from trimtab_services.agent.network.proxy.process import Haproxy


def test_a_second_start_makes_nothing_new_so_that_a_full_disk_cannot_stop_it(tmp_path):
    Haproxy("haproxy", tmp_path, AgentSettings(), [])
    first = list(tmp_path.rglob("*"))
    Haproxy("haproxy", tmp_path, AgentSettings(), [])
    assert list(tmp_path.rglob("*")) == first != []
