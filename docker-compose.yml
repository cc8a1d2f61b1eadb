# A whole Trimtab cluster: `docker compose up -d --wait`. docs/operate/compose.md lists the variables.
name: trimtab

x-container: &container
  init: true
  restart: unless-stopped
  user: "10001:10001"
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: json-file, options: {max-size: 10m, max-file: "3"}}
  depends_on: &after-setup
    setup: {condition: service_completed_successfully}

x-trimtab: &trimtab
  <<: *container
  # Built once, by `setup`.
  image: ${TRIMTAB_IMAGE:-trimtab:local}
  pull_policy: never

x-health: &health
  interval: 5s
  # The api's check starts a Python, and a busy machine must not fail it.
  timeout: 30s
  retries: 3
  # The first pass ends it. Everything starts at once, which takes a small or busy machine long.
  start_period: 3m

x-tracing: &tracing
  OTEL_TRACES_EXPORTER: ${OTEL_TRACES_EXPORTER:-otlp}
  OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-http://jaeger:4318}
  OTEL_EXPORTER_ZIPKIN_ENDPOINT: ${OTEL_EXPORTER_ZIPKIN_ENDPOINT:-http://jaeger:9411/api/v2/spans}
  TRIMTAB_TRACING__JAEGER_URL: ${TRIMTAB_TRACING__JAEGER_URL:-http://localhost:${TRIMTAB_JAEGER_PORT:-16686}}

x-service-settings: &service-settings
  <<: *tracing
  TRIMTAB_CLUSTER__KEYS: /etc/trimtab/keys/cluster
  TRIMTAB_REDIS__URL: rediss://redis:6379
  TRIMTAB_NATS__URL: tls://nats:4222
  # The engine keeps all volumes on one disk.
  TRIMTAB_NATS__DISK: /etc/trimtab/keys
  # What .env may hold for commands on the host stays there.
  TRIMTAB_DIR: ""
  TRIMTAB_URL: ""
  TRIMTAB_TOKEN: ""
  TRIMTAB_CA_FILE: ""
  # So that turning a profile on replaces no container.
  COMPOSE_PROFILES: ""

x-service: &service
  <<: *trimtab
  env_file: &settings-file [{path: .env, required: false}]
  environment: *service-settings
  networks: [default, ledger]
  volumes: ["policy-keys:/etc/trimtab/keys:ro"]
  depends_on:
    <<: *after-setup
    nats: {condition: service_healthy}
    redis: {condition: service_healthy}
  healthcheck:
    <<: *health
    test: [CMD, trimtab-connected, "6379", "4222"]

services:
  # Generates the secrets at the first start, and deals each container its part at every start.
  setup:
    <<: *trimtab
    build:
      context: .
      args:
        BASE_IMAGE: ${TRIMTAB_BASE_IMAGE:-python:3.12.11-slim-bookworm}
    command: [python, -m, trimtab_services.cli.launcher.compose, setup, "${TRIMTAB_ADVERTISE:-localhost}"]
    environment: &admin-login
      XDG_CONFIG_HOME: /etc/trimtab/admin
    restart: "no"
    depends_on: {}
    network_mode: none
    volumes:
      - keys:/etc/trimtab/keys
      - policy-keys:/etc/trimtab/policy-keys
      - scaler-keys:/etc/trimtab/scaler-keys
      - admin:/etc/trimtab/admin
      - api-config:/etc/trimtab/api
      - nats-config:/etc/trimtab/nats
      - redis-config:/etc/trimtab/redis
      # Mounted here so that they belong to the user who runs the servers.
      - nats-data:/var/lib/trimtab/nats
      - redis-data:/var/lib/trimtab/redis
      - jaeger-data:/var/lib/trimtab/jaeger

  redis:
    <<: *container
    image: ${TRIMTAB_REDIS_IMAGE:-redis:7.4.6-alpine}
    command: >-
      sh /etc/trimtab/redis/watch.sh redis 6379
      sh /etc/trimtab/redis/start-redis.sh redis-server /etc/trimtab/redis/redis.conf
    working_dir: /data
    networks: [ledger]
    volumes:
      - redis-config:/etc/trimtab/redis:ro
      - {type: volume, source: redis-data, target: /data, volume: {nocopy: true}}
    healthcheck:
      <<: *health
      interval: 2s
      test:
        - CMD-SHELL
        - >-
          cd /etc/trimtab/redis &&
          REDISCLI_AUTH=$$(cat password) redis-cli --tls --cacert ca.pem ping | grep -qx PONG

  nats:
    <<: *container
    image: ${TRIMTAB_NATS_IMAGE:-nats:2.10.29-alpine}
    command: [sh, /etc/trimtab/nats/watch.sh, nats, nats-server, --config, /etc/trimtab/nats/nats.conf]
    # A burst leaves it with as much garbage as this allows, and Go is slow to give memory back.
    environment: {GOGC: "50"}
    working_dir: /data
    # A change of host makes a new container, which reads the new certificate.
    labels: {trimtab.advertise: "${TRIMTAB_ADVERTISE:-localhost}"}
    ports: ["${TRIMTAB_BIND:-127.0.0.1}:${TRIMTAB_NATS_PORT:-4222}:4222"]
    volumes:
      - nats-config:/etc/trimtab/nats:ro
      - {type: volume, source: nats-data, target: /data, volume: {nocopy: true}}
    healthcheck:
      <<: *health
      interval: 2s
      # BusyBox's wget would ask a proxy, whatever no_proxy says.
      test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]

  jaeger:
    <<: *container
    image: ${TRIMTAB_JAEGER_IMAGE:-jaegertracing/all-in-one:1.74.0}
    environment:
      SPAN_STORAGE_TYPE: badger
      BADGER_EPHEMERAL: "false"
      BADGER_DIRECTORY_KEY: /data/keys
      BADGER_DIRECTORY_VALUE: /data/values
      COLLECTOR_OTLP_HTTP_HOST_PORT: ":4318"
      COLLECTOR_ZIPKIN_HOST_PORT: ":9411"
      # Workloads share the agents' network, where Jaeger only takes spans in.
      QUERY_HTTP_SERVER_HOST_PORT: jaeger-pages:16686
      QUERY_GRPC_SERVER_HOST_PORT: 127.0.0.1:16685
      ADMIN_HTTP_HOST_PORT: 127.0.0.1:14269
    networks: {browser: {aliases: [jaeger-pages]}, default: {}}
    # Jaeger has no login, so TRIMTAB_BIND does not open it.
    ports: ["${TRIMTAB_JAEGER_BIND:-127.0.0.1}:${TRIMTAB_JAEGER_PORT:-16686}:16686"]
    tmpfs: [/tmp]
    volumes:
      - {type: volume, source: jaeger-data, target: /data, volume: {nocopy: true}}
    healthcheck:
      <<: *health
      test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:14269/"]

  api:
    <<: *service
    command: [trimtab-watch, service, trimtab, serve, api]
    environment:
      <<: *service-settings
      TRIMTAB_API__HOST: 0.0.0.0
      TRIMTAB_API__PORT: "7420"
      TRIMTAB_API__UNDER_COMPOSE: "true"
      # For agents outside. Those inside are given the services' names.
      TRIMTAB_API__ADVERTISE: https://${TRIMTAB_ADVERTISE:-localhost}:${TRIMTAB_PORT:-7420}
      TRIMTAB_NATS__ADVERTISE: tls://${TRIMTAB_ADVERTISE:-localhost}:${TRIMTAB_NATS_PORT:-4222}
      TRIMTAB_TLS__CERT: /etc/trimtab/api/cert.pem
      TRIMTAB_TLS__KEY: /etc/trimtab/api/key.pem
      # The admin's login, for `docker compose exec api trimtab ...`.
      XDG_CONFIG_HOME: /etc/trimtab/admin
    ports: ["${TRIMTAB_BIND:-127.0.0.1}:${TRIMTAB_PORT:-7420}:7420"]
    volumes:
      - keys:/etc/trimtab/keys:ro
      - api-config:/etc/trimtab/api:ro
      - admin:/etc/trimtab/admin:ro
    healthcheck:
      <<: *health
      test: [CMD-SHELL, "trimtab-connected 6379 && python -m trimtab_services.cli.launcher.compose check-api"]

  registrar:
    <<: *service
    command: [trimtab-watch, service, trimtab, serve, registrar]
    # It signs the list of withdrawn credentials, and the certificates of the nodes' proxies.
    volumes: ["keys:/etc/trimtab/keys:ro"]

  scaler:
    <<: *service
    command: [trimtab-watch, service, trimtab, serve, scaler]
    volumes: ["scaler-keys:/etc/trimtab/keys:ro"]
    environment:
      <<: *service-settings
      # For the join tokens of pools' machines.
      TRIMTAB_API__ADVERTISE: https://${TRIMTAB_ADVERTISE:-localhost}:${TRIMTAB_PORT:-7420}

  allocator:
    <<: *service
    command: [trimtab-watch, service, trimtab, serve, allocator]

  rebalancer:
    <<: *service
    command: [trimtab-watch, service, trimtab, serve, rebalancer]

  evictor:
    <<: *service
    command: [trimtab-watch, service, trimtab, serve, evictor]

  garbage-collector:
    <<: *service
    command: [trimtab-watch, service, trimtab, serve, garbage-collector]

  recorder:
    <<: *service
    command: [trimtab-watch, service, trimtab, serve, recorder]

  # Keeps a valid join token where the agents find it.
  join-token:
    <<: *trimtab
    command: [python, -m, trimtab_services.cli.launcher.compose, keep-join-token, "${TRIMTAB_PORT:-7420}"]
    environment: *admin-login
    volumes:
      - admin:/etc/trimtab/admin:ro
      - join:/etc/trimtab/join
    depends_on:
      api: {condition: service_started}
    healthcheck:
      <<: *health
      test: [CMD-SHELL, "find /etc/trimtab/join -name token -mmin -720 | grep -q ."]

  agent:
    <<: *trimtab
    # Root, to run each tenant's processes as a user of its own. They keep none of these capabilities.
    user: "0:0"
    cap_add:
      - SETUID
      - SETGID
      # For the tenants' directories and volumes.
      - CHOWN
      - DAC_OVERRIDE
      - FOWNER
      # To keep setgid bits when it copies a volume.
      - FSETID
      # To find their processes in /proc, and stop them.
      - SYS_PTRACE
      - KILL
      # To close private ports, in the container's own network.
      - NET_ADMIN
      # The proxy's workers shut themselves in an empty folder.
      - SYS_CHROOT
    # That folder must be root's, whoever made the volume.
    entrypoint: [sh, -ec, 'install -d -m 711 -o 0 -g 0 /var/lib/trimtab/agents; exec "$$@"', sh]
    command: [trimtab, agent]
    deploy:
      replicas: ${TRIMTAB_AGENTS:-3}
    # Replicas cannot outlive the container, so the agent gives each its grace first.
    stop_signal: SIGUSR1
    stop_grace_period: 30s
    env_file: *settings-file
    environment:
      <<: *tracing
      TRIMTAB_AGENT__CLAIM: /var/lib/trimtab/agents
      TRIMTAB_AGENT__JOIN_FILE: /etc/trimtab/agent/join/token
      TRIMTAB_AGENT__RESOURCES: ${TRIMTAB_AGENT__RESOURCES:-cpu=1,memory=1GiB}
      TRIMTAB_AGENT__DOCKER: ${TRIMTAB_AGENT__DOCKER:-off}
      TRIMTAB_NATS__URL: tls://nats:4222
      TRIMTAB_TOKEN: ""
      COMPOSE_PROFILES: ""
    volumes:
      - agents:/var/lib/trimtab/agents
      - tenant-homes:/var/lib/trimtab-tenants
      # Below a folder that only root may enter.
      - &join-volume join:/etc/trimtab/agent/join:ro
    depends_on: &can-join
      join-token: {condition: service_healthy}
      registrar: {condition: service_started}
    healthcheck:
      <<: *health
      test: [CMD, trimtab-connected, "4222"]

  # A node that serves the workloads' routes, and runs nothing else.
  edge:
    <<: *trimtab
    command: [trimtab, agent, --edge, --name, edge, --dir, /var/lib/trimtab/edge/node]
    stop_signal: SIGUSR1
    stop_grace_period: 30s
    # It listens on the published numbers, which its redirects name, and those may be 80 and 443.
    sysctls: {net.ipv4.ip_unprivileged_port_start: 0}
    ports:
      - ${TRIMTAB_EDGE_BIND:-127.0.0.1}:${TRIMTAB_EDGE_PORT:-7480}:${TRIMTAB_EDGE_PORT:-7480}
      - ${TRIMTAB_EDGE_BIND:-127.0.0.1}:${TRIMTAB_EDGE_HTTPS_PORT:-7443}:${TRIMTAB_EDGE_HTTPS_PORT:-7443}
    env_file: *settings-file
    environment:
      <<: *tracing
      TRIMTAB_AGENT__HTTP_PORT: ${TRIMTAB_EDGE_PORT:-7480}
      TRIMTAB_AGENT__HTTPS_PORT: ${TRIMTAB_EDGE_HTTPS_PORT:-7443}
      TRIMTAB_AGENT__JOIN_FILE: /etc/trimtab/join/token
      TRIMTAB_AGENT__RESOURCES: cpu=1,memory=256MiB
      TRIMTAB_AGENT__PROCESSES: "false"
      TRIMTAB_AGENT__DOCKER: "off"
      TRIMTAB_AGENT__CGROUPS: "false"
      TRIMTAB_AGENT__USER: ""
      TRIMTAB_NATS__URL: tls://nats:4222
      TRIMTAB_TOKEN: ""
      COMPOSE_PROFILES: ""
    volumes: ["edge:/var/lib/trimtab/edge", "join:/etc/trimtab/join:ro"]
    depends_on: *can-join
    healthcheck:
      <<: *health
      test: [CMD, trimtab-connected, "4222"]

  # Runs `image:` work on the host's engine. That gives it, and so the cluster's admins, root on the host.
  host-agent:
    <<: *trimtab
    profiles: [containers]
    # Whoever has the engine's socket can have all of this anyway.
    user: "0:0"
    cap_add:
      - SETUID
      - SETGID
      - CHOWN
      - DAC_OVERRIDE
      - FOWNER
      - SYS_PTRACE
      - KILL
      # To keep setgid bits, devices and programs' capabilities when it copies a container's volume.
      - FSETID
      - MKNOD
      - SETFCAP
      # To run the host's iptables for `connect`, and nftables for private ports.
      - SYS_CHROOT
      - NET_ADMIN
      - NET_RAW
      - NET_BIND_SERVICE
    security_opt: ["no-new-privileges:true", "apparmor:unconfined", "label:disable"]
    network_mode: host
    pid: host
    cgroup: host
    command:
      - python
      - -m
      - trimtab_services.cli.launcher.compose
      - host-agent
      - ${COMPOSE_PROJECT_NAME}_host-agent
      - ${TRIMTAB_BIND:-127.0.0.1}
      - ${TRIMTAB_ADVERTISE:-localhost}
    # It ends its containers first, each after its grace, or nothing would be left to look after them.
    stop_signal: SIGUSR1
    stop_grace_period: 10m
    # The names that the certificates are for lead to the published ports.
    extra_hosts:
      - api:${TRIMTAB_BIND:-127.0.0.1}
      - nats:${TRIMTAB_BIND:-127.0.0.1}
      - engine-bridge:host-gateway
    env_file: *settings-file
    environment:
      <<: *tracing
      OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-http://127.0.0.1:${TRIMTAB_SPANS_PORT:-14318}}
      OTEL_EXPORTER_ZIPKIN_ENDPOINT:
        ${OTEL_EXPORTER_ZIPKIN_ENDPOINT:-http://127.0.0.1:${TRIMTAB_SPANS_PORT:-14318}/api/v2/spans}
      TRIMTAB_AGENT__NAME: host
      TRIMTAB_AGENT__JOIN_FILE: /etc/trimtab/agent/join/host-token
      TRIMTAB_AGENT__RESOURCES: ${TRIMTAB_HOST_RESOURCES:-}
      TRIMTAB_AGENT__PROCESSES: "false"
      # The engine makes its containers' cgroups.
      TRIMTAB_AGENT__CGROUPS: "false"
      TRIMTAB_NATS__URL: tls://nats:${TRIMTAB_NATS_PORT:-4222}
      TRIMTAB_TOKEN: ""
      COMPOSE_PROFILES: ""
    volumes:
      - /:/host
      - /sys/fs/cgroup:/sys/fs/cgroup
      - type: bind
        source: ${TRIMTAB_ENGINE_SOCKET:-/var/run/docker.sock}
        target: /run/engine.sock
        bind: {create_host_path: false}
      # Mounted so that the engine makes it and keeps it. The agent reaches it through /host.
      - host-agent:/var/lib/trimtab/host-agent
      - *join-volume
    depends_on:
      <<: *can-join
      span-relay: {condition: service_started}
    healthcheck:
      <<: *health
      test: [CMD, trimtab-connected, "${TRIMTAB_NATS_PORT:-4222}"]

  span-relay:
    <<: *trimtab
    profiles: [containers]
    command: [python, -m, trimtab_services.cli.launcher.compose, relay-spans]
    environment: *tracing
    ports: ["127.0.0.1:${TRIMTAB_SPANS_PORT:-14318}:4318"]
    healthcheck:
      <<: *health
      # Something listens on 4318.
      test: [CMD, grep, -q, ":10DE 00000000:0000 0A", /proc/net/tcp]

  # Puts the CA, and at the first start a read-only token, where `alerts` finds them.
  alerts-token:
    <<: *trimtab
    profiles: [alerts]
    restart: "no"
    command:
      - sh
      - -ec
      - |
        umask 077
        cat /etc/trimtab/admin/trimtab/ca-*.pem > ca.pem
        [ -s token ] || trimtab token create --read-only alerts > token
    environment: *admin-login
    volumes: ["admin:/etc/trimtab/admin:ro", "alerts:/home/trimtab"]
    depends_on:
      api: {condition: service_healthy}

  alerts:
    <<: *trimtab
    profiles: [alerts]
    command: [sh, -ec, "TRIMTAB_TOKEN=$$(cat token) exec trimtab alerts --dir . $$ALERTS_OPTIONS"]
    # Not .env, which every service and agent gets: the webhook's URL is a secret.
    env_file: [{path: alerts.env, required: false}]
    environment:
      <<: *tracing
      TRIMTAB_URL: https://api:7420
      TRIMTAB_CA_FILE: /home/trimtab/ca.pem
      TRIMTAB_NATS__URL: tls://nats:4222
    volumes: ["alerts:/home/trimtab"]
    depends_on:
      alerts-token: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD, trimtab-connected, "4222"]

networks:
  # Agents, and so workloads, have no route to Redis.
  ledger: {internal: true}
  # Nor to Jaeger's pages. Ports are published from the network whose name sorts first, which must be this.
  browser:

volumes:
  keys:
  policy-keys:
  scaler-keys:
  admin:
  api-config:
  nats-config:
  redis-config:
  join:
  nats-data:
  redis-data:
  jaeger-data:
  agents:
  edge:
  tenant-homes:
  host-agent:
  alerts:
