"""`./run bench VERB`. Each verb is a module with `add_arguments(parser)` and `run(arguments)`."""

import argparse
import sys

from tests.bench import (
    advice,
    churn,
    dashboard,
    failover,
    history,
    logs,
    node_loss,
    scrape,
    traces,
    traffic,
    volumes,
    why,
)
from tests.bench.speed import compare, scale

VERBS = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        compare,
        scale,
        churn,
        dashboard,
        failover,
        history,
        logs,
        node_loss,
        scrape,
        traces,
        traffic,
        volumes,
        why,
        advice,
    )
}

parser = argparse.ArgumentParser(prog="./run bench", description="Trimtab's benchmarks.")
verbs = parser.add_subparsers(required=True, metavar="VERB")
for name, module in VERBS.items():
    verb = verbs.add_parser(name, help=module.__doc__, description=module.__doc__)
    module.add_arguments(verb)
    verb.set_defaults(run=module.run)
typed = sys.argv[1:]
has_no_verb = not typed or (typed[0].startswith("--") and typed[0] != "--help")
arguments = parser.parse_args(["compare"] * has_no_verb + typed)
try:
    arguments.run(arguments)
except KeyboardInterrupt:
    parser.exit(130)
