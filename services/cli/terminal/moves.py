"""The moves that a plan or a dry run foresees, in words."""

from trimtab.model.api.plans import CarryForecast, MovePreview, PlannedMove, RoomMove

from .output import length_of, rounded_size, say, slot_name


def _cost(carry: CarryForecast) -> str:
    what = "its data, which is not measured yet" if carry["size"] is None else rounded_size(carry["size"])
    if (copy_s := carry["copy_s"]) is not None:
        time = "under 1s" if copy_s < 1 else f"about {length_of(copy_s)}"
        what += f", {time} at {rounded_size(carry['bandwidth'])}/s"
    if not carry["pauses"]:
        return f"carry {what}; no replica runs on it"
    known = "" if carry["last_pass_s"] is None else f" ({carry['last_pass_s']:.1f}s at its last carry)"
    return f"carry {what}, while it runs; then it pauses to stop, copy what has changed{known} and start"


def describe_move(move: PlannedMove) -> str:
    line = f"{slot_name(move)}: {move['from']} -> {move['to'] or 'no node yet'}"
    return f"{line}; {_cost(move['carry'])}" if move["carry"] else line


def describe_room_move(move: RoomMove) -> str:
    who = slot_name(move) if move["workload"] else "another tenant's replica"
    route = f"{move['from']} -> {move['to'] if move['to'] != move['from'] else 'another of its GPUs'}"
    cost = f"; {_cost(move['carry'])}" if move["carry"] else ""
    return f"to make room, would move {who}: {route}{cost}"


def say_preview(preview: MovePreview) -> None:
    if making_room := preview.get("makes_room"):
        say(*map(describe_room_move, making_room))
    say(*map(describe_move, preview["moves"]), *(f"! {problem}" for problem in preview["problems"]))
    if not preview["complete"]:
        say("this is too large to play to its end, so only the first moves are shown")
    elif not preview["moves"] and not preview["problems"]:
        say("nothing would have to move")
    say("Nothing was changed.")
