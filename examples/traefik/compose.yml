# Traefik in front of the workloads' `routes`. From the repository's root:
#   docker compose -f docker-compose.yml -f examples/traefik/compose.yml up -d --wait

x-confined: &confined
  init: true
  user: "10001:10001"
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: json-file, options: {max-size: 10m, max-file: "3"}}

services:
  # Puts the CA, and at the first start a discovery token, in Traefik's volume. Only this step is an admin.
  traefik-token:
    <<: *confined
    image: ${TRIMTAB_IMAGE:-trimtab:local}
    pull_policy: never
    entrypoint:
      - sh
      - -ec
      - |
        umask 077
        cat /etc/trimtab/admin/trimtab/ca-*.pem > ca.pem
        if [ -s token ]; then
          refusal=$$(TRIMTAB_TOKEN=$$(cat token) trimtab get endpoints 2>&1 >/dev/null) && exit
          case $$refusal in *"does not know that token"*) ;; *) echo "$$refusal" >&2; exit 1 ;; esac
        fi
        trimtab token create traefik --role discovery > token
    environment: {XDG_CONFIG_HOME: /etc/trimtab/admin}
    volumes: ["admin:/etc/trimtab/admin:ro", "traefik:/home/trimtab"]
    depends_on:
      api: {condition: service_healthy}

  traefik:
    <<: *confined
    image: ${TRIMTAB_TRAEFIK_IMAGE:-traefik:v3.7.1}
    restart: unless-stopped
    # In a variable, the token stays out of the list of processes.
    entrypoint:
      - sh
      - -ec
      - TRAEFIK_PROVIDERS_HTTP_HEADERS_AUTHORIZATION="Bearer $$(cat /etc/trimtab/traefik/token)" exec traefik
    environment:
      TRAEFIK_PROVIDERS_HTTP_ENDPOINT: https://api:7420/v1/discovery/traefik
      TRAEFIK_PROVIDERS_HTTP_TLS_CA: /etc/trimtab/traefik/ca.pem
      TRAEFIK_ENTRYPOINTS_WEB_ADDRESS: ":8080"
      TRAEFIK_ENTRYPOINTS_WEB_ASDEFAULT: "true"
      TRAEFIK_ENTRYPOINTS_PING_ADDRESS: "127.0.0.1:8082"
      TRAEFIK_PING_ENTRYPOINT: ping
      TRAEFIK_GLOBAL_CHECKNEWVERSION: "false"
      TRAEFIK_GLOBAL_SENDANONYMOUSUSAGE: "false"
      # It talks only to the api and to workloads.
      NO_PROXY: "*"
      no_proxy: "*"
    ports: ["${TRIMTAB_TRAEFIK_BIND:-127.0.0.1}:${TRIMTAB_TRAEFIK_PORT:-8080}:8080"]
    volumes: ["traefik:/etc/trimtab/traefik:ro"]
    depends_on:
      traefik-token: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:8082/ping"]
      interval: 5s
      timeout: 5s
      start_period: 30s

volumes:
  traefik:
