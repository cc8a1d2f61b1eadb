"""Which of the simulated images have a VOLUME. Only agents and the rules know."""

IMAGE_WITH_VOLUME = "store"
NAME = "image.data"


def key_of(spec, task):
    """The slot whose data the task's image keeps, if it keeps any."""
    return f"{spec.id}/{task.slot}" if spec and (spec.image or "").startswith(IMAGE_WITH_VOLUME) else None


def is_recorded(task):
    return NAME in task.image_volumes
