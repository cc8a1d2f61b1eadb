"""Applying documents to a cluster in the machine, and waiting for what they ask."""

import json


def apply(client, *documents):
    client.apply(json.dumps(documents))


def running(machine, client, name):
    """Its one allocation, once that is healthy."""

    def healthy():
        rows = client.allocations(name)
        assert len(rows) == 1 and rows[0]["healthy"], rows
        return rows[0]

    return machine.wait(healthy, f"{name} to run")


def finished(machine, client, name):
    def ended():
        rows = client.allocations(name, finished=True)
        assert rows and rows[0]["finished_at"], rows
        return rows[0]

    return machine.wait(ended, f"{name} to finish")


def job(name, command, **fields):
    return {"name": name, "type": "batch", "retries": 0, "command": command, **fields}


def sleeper(name, **fields):
    return {"name": name, "command": ["sleep", "infinity"], **fields}


def greedy(name, **fields):
    """The pipeline's own status is gzip's."""
    return job(name, "head -c 200M /dev/zero | tail | gzip >out", limits={"memory": "64MiB"}, **fields)


def assert_out_of_memory(row):
    assert row["state"] == "failed" and "out of memory" in row["reason"], row


def add_image(machine):
    """Starts Docker, with the image `busybox`."""
    machine.run("""
        systemctl enable --now docker
        cd /
        ldd /usr/bin/busybox | grep -o '/[^ ]*' | xargs tar -ch usr/bin/busybox | docker import - busybox
    """)
