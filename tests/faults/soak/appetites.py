"""What the workloads with `rightsize` use, whatever they book."""

from trimtab.model.messages import Usage

_MIB = 2**20
# Cores and MiB at their usual level.
_USUAL = {"swell": (0.4, 900), "roomy": (0.2, 300), "elastic": (0.3, 500), "probe": (0.05, 60)}
_USUAL |= dict.fromkeys(("flock", "chore", "hoard", "tester"), (0.3, 600))
_LEVELS = 0.3, 0.6, 1, 1.5, 2.5, 4


class Appetites:
    """Each slot's rises and falls during the storm, and then stays where it is."""

    def __init__(self, cluster):
        self._cluster, self._levels = cluster, {}

    def of(self, process):
        if not (usual := _USUAL.get(process.spec.name)):
            return None
        level = self._levels.get((process.spec.name, process.task.slot), 1)
        memory = min(level * usual[1] * _MIB, process.spec.limits.get("memory", float("inf")))
        return Usage(level * usual[0], int(memory))

    def most_memory(self, spec):
        """Whatever its level, or a release's figure."""
        return max(max(_LEVELS) * _USUAL[spec.name][1] * _MIB, spec.resources["memory"])

    def calm_down(self):
        self._levels.clear()

    def swing(self):
        cluster = self._cluster
        if running := [each for each in cluster.rules.running if each.spec.name in _USUAL]:
            process, level = cluster.chance.choice(running), cluster.chance.choice(_LEVELS)
            cluster.tally["swings of usage"] += 1
            cluster.say("USAGE", f"{process} is at {level} times the usual")
            self._levels[process.spec.name, process.task.slot] = level
