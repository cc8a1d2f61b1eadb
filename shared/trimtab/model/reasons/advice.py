"""Why `advise` says what it does, and how sure it is."""

from enum import unique

from .base import Wordings


@unique
class AdviceWhy(Wordings):
    """The remarks of `advise`."""

    advice_no_history = "no usage has been recorded"
    advice_history = "it is based on {span} of usage"
    advice_short_history = "it has {span} of usage, and shrinking needs {needed}"
    advice_new_version = "version {version} changed what it runs {age} ago, so most of its history is older"
    advice_killed = "it was killed for memory {times}, last {age} ago"
    advice_at_limit = (
        "it needs more {resource} than limits.{resource}, {limit}: raise that to {needed} or more"
    )
    advice_at_max = "it needs more {resource} than rightsize.{resource}.max, {most}"
    advice_at_min = "it needs less {resource} than rightsize.{resource}.min, {least}"
    advice_no_node_so_large = "it needs more {resource} than any node that it may use has: {most}"
    advice_over_limit = "it needs more {resource} than the limit of {tenant} leaves each replica: {most}"
    advice_autoscaled = "autoscale.{resource} measures usage against the booking, so that stays"
    advice_automatic = "`rightsize` changes its {resources} by itself"
    advice_slots_differ = "its slots differ and the largest decides; `rightsize` would book each its own"
    advice_not_running = "no replica has a node now, so a change frees nothing yet"
    advice_some_slots = (
        "only {read} of its {slots} slots were read, so it does not shrink; ask for it by name"
    )

    advice_not_recording = "nothing has been recorded for {age}: is the recorder running?"
    advice_nothing_recorded = "the recorder has written nothing yet"
    advice_left_out = "{count} workloads that book less were left out; ask for them by name"
