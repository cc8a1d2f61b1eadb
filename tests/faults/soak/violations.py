"""How a check fails."""


class Violation(Exception):
    def __init__(self, rule, what):
        super().__init__(f"{rule}: {what}")
        self.rule = rule


def require(holds, rule, what):
    if not holds:
        raise Violation(rule, what)
