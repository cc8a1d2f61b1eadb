"""How a check fails."""


class Violation(Exception):
    def __init__(self, rule, what):
        super().__init__(f"{rule}: {what}")
        self.rule = rule


def require(holds, rule, what):
    if not holds:
        raise Violation(rule, what)


def within(cluster, seconds, happened, step_s=0.25):
    deadline = cluster.timeline.now + seconds
    while not happened() and cluster.timeline.now < deadline:
        cluster.timeline.run_for(step_s)
    return happened()
