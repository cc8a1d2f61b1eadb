"""Images that behave like the public ones, for an engine that cannot pull.

Each has its original's entrypoint, user, volume and working directory, which a compose file can
get wrong. The local base image has to hold redis-server, nats-server and jaeger-all-in-one.
"""

from tests.support.docker import docker

# As much of BusyBox's wget as a health check uses. That ignores no_proxy, and no proxy leads back here.
_WGET = r"""#!/bin/bash
if [ "$1 $2" = "-Y off" ]; then shift 2; elif [ -n "$http_proxy" ]; then exit 1; fi
[[ $* =~ ^-q\ -O\ /dev/null\ http://([^:/]+):([0-9]+)(/.*)$ ]] || exit 2
exec 3<>"/dev/tcp/${BASH_REMATCH[1]}/${BASH_REMATCH[2]}" || exit 1
printf 'GET %s HTTP/1.0\r\n\r\n' "${BASH_REMATCH[3]}" >&3
read -r _ status _ <&3
[ "$status" = 200 ]
"""

_ENTRYPOINT = """#!/bin/sh
case $1 in -* | *.conf) set -- "$SERVER" "$@" ;; esac
exec "$@"
"""

_RECIPES = {
    "TRIMTAB_REDIS_IMAGE": """
RUN install -d -o 999 -g 1000 /data
ENV SERVER=redis-server
VOLUME /data
WORKDIR /data
ENTRYPOINT ["docker-entrypoint.sh"]
""",
    "TRIMTAB_NATS_IMAGE": """
ENV SERVER=nats-server
ENTRYPOINT ["docker-entrypoint.sh"]
""",
    "TRIMTAB_JAEGER_IMAGE": """
VOLUME /tmp
USER 10001
ENTRYPOINT ["jaeger-all-in-one"]
""",
}


def build_stand_ins(base, folder, prefix):
    """Yields each of the compose file's variables with its new image."""
    folder.mkdir()
    for name, text in {"wget": _WGET, "docker-entrypoint.sh": _ENTRYPOINT}.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    for variable, recipe in _RECIPES.items():
        image = f"{prefix}-{variable.split('_')[1].lower()}"
        (folder / "Dockerfile").write_text(
            f"FROM {base}\nCOPY wget docker-entrypoint.sh /usr/local/bin/{recipe}"
        )
        docker("build", "--force-rm", "--tag", image, folder)
        yield variable, image
