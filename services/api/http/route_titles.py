"""What the OpenAPI document calls each route. Generated clients use the ids, so those do not change."""

from collections.abc import Callable

TAGS = {
    "workloads": "Documents, and the workloads that they describe.",
    "runs": "Runs of batch workloads and release steps, and schedules.",
    "allocations": "Replicas, their logs, and what they leave behind.",
    "nodes": "Nodes and pools.",
    "operations": "Moves, drains and the other changes, and their events.",
    "tenants": "The tenant tree, and secrets.",
    "discovery": "Where healthy replicas listen.",
    "access": "Tokens, and joining.",
    "cluster": "The control plane: its health, metrics and backups.",
    "subscribers": "Programs that receive the cluster's events.",
    "frameworks": "Users' own schedulers, and their offers.",
}

# By tag, a route a line: its method, path, id and summary.
_ROUTES = {
    "workloads": """
        POST /v1/apply apply Apply all of a file's documents, or none
        POST /v1/plan plan Preview an apply
        POST /v1/delete deleteDocuments Delete all that a file's documents name, or nothing
        GET /v1/schema getSchema Fetch the JSON Schema of documents
        GET /v1/workloads listWorkloads List workloads
        DELETE /v1/workloads/{name} deleteWorkload Delete a workload
        POST /v1/workloads/{name}/scale scaleWorkload Set the number of replicas
        POST /v1/workloads/{name}/restart restartWorkload Replace every replica
        POST /v1/workloads/{name}/promote promoteWorkload Finish a canary rollout
        POST /v1/workloads/{name}/rollback rollBackWorkload Go back to an earlier version
        GET /v1/workloads/{name}/history listVersions List a workload's versions
        GET /v1/usage getUsage Read the usage of a workload, a slot or a node over time
        GET /v1/advice getAdvice Say what workloads should book, and what that would free
        GET /v1/volumes listVolumes List slots' volumes
        DELETE /v1/volumes/{name} deleteVolumes Destroy a workload's volumes
        DELETE /v1/set-aside/{name}/{id} deleteSetAside Destroy a copy that was set aside
        GET /v1/backups listBackups List volumes' backups
        POST /v1/volumes/{name}/backup backUpVolumes Back up a workload's volumes
        POST /v1/volumes/{name}/restore restoreVolumes Restore a workload's volumes
    """,
    "runs": """
        POST /v1/runs dispatch Start a run of a batch workload
        GET /v1/runs listRuns List runs
        GET /v1/runs/{id} getRun Read a run, or wait for its end
        POST /v1/runs/{id}/cancel cancelRun Cancel a run
        POST /v1/workloads/{name}/suspend suspendWorkload Suspend a schedule
        POST /v1/workloads/{name}/resume resumeWorkload Resume a schedule
    """,
    "allocations": """
        GET /v1/allocations listAllocations List allocations
        POST /v1/allocations/{prefix}/move moveAllocation Move a replica to another node
        POST /v1/allocations/{prefix}/move/preview previewMove Preview a move
        POST /v1/logs readLogLines Read or follow the lines of a workload's or a replica's logs
        POST /v1/access-log readAccessLog Read or follow a workload's requests at the edges
        GET /v1/allocations/{prefix}/logs readLogs Read a page of a log
        POST /v1/allocations/{name}/exec startExec Start a command in a replica
        POST /v1/allocations/{prefix}/exec/{session} continueExec Send a command input, and read its output
        POST /v1/gc collect Remove finished allocations
        POST /v1/gc/preview previewCollection Preview garbage collection
    """,
    "nodes": """
        GET /v1/nodes listNodes List nodes
        POST /v1/nodes/{name}/cordon cordonNode Stop scheduling replicas on a node
        POST /v1/nodes/{name}/uncordon uncordonNode Resume scheduling on a node
        POST /v1/nodes/{name}/drain drainNode Move all work off a node
        POST /v1/nodes/{name}/drain/preview previewDrain Preview a drain
        POST /v1/nodes/{name}/maintain maintainNode Let a node go offline for maintenance
        DELETE /v1/nodes/{name} removeNode Remove a node
        GET /v1/top top List the most loaded nodes and workloads
        GET /v1/pools listPools List pools
        DELETE /v1/pools/{name} deletePool Drain and destroy a pool
    """,
    "operations": """
        GET /v1/operations listOperations List operations
        POST /v1/operations/{id}/cancel cancelOperation Cancel a carry, a backup or a restore
        GET /v1/why why Explain a workload, a node, an allocation or an operation
        GET /v1/events listEvents Read or wait for events
        POST /v1/rebalance rebalance Rebalance now, or preview the moves
        GET /v1/rebalancing getRebalancing Show whether a pause or an emergency blocks rebalancing
        POST /v1/rebalancing/pause pauseRebalancing Pause the rebalancer
        POST /v1/rebalancing/resume resumeRebalancing Resume the rebalancer
    """,
    "tenants": """
        GET /v1/tenants listTenants List tenants
        DELETE /v1/tenants/{name} deleteTenant Delete a tenant and all that it owns
        GET /v1/secrets listSecrets List secrets, without their values
        PUT /v1/secrets/{name} setSecret Set a secret's value
        DELETE /v1/secrets/{name} deleteSecret Delete a secret that is not in use
    """,
    "discovery": """
        GET /v1/routes listRoutes List routes, with their URLs
        GET /v1/endpoints listEndpoints List healthy endpoints
        GET /v1/discovery/prometheus discoverForPrometheus List targets for Prometheus's HTTP discovery
        GET /v1/discovery/traefik discoverForTraefik Give routes to Traefik's HTTP provider
    """,
    "access": """
        POST /v1/tokens createToken Make a token
        GET /v1/tokens listTokens List tokens
        GET /v1/tokens/self getOwnToken Describe the caller's token
        POST /v1/tokens/revoke revokeToken Revoke a token
        POST /v1/join-tokens createJoinToken Make a join token
        POST /v1/join join Give a node its NATS credentials
        GET /v1/removal getRemoval Prove to a node that it was removed
        GET /v1/ca getCa Fetch the CA's certificate
    """,
    "cluster": """
        GET /healthz getHealth Report the control plane's health and outages
        GET /metrics getMetrics Scrape metrics
        GET /v1/openapi.json getOpenApi Fetch the OpenAPI document
        GET /v1/services listServices List the copies of each service
        GET /v1/audit audit Compare the ledger with itself and with the agents
        GET /v1/checks checkCluster Check the servers, services and nodes for likely problems
        GET /v1/snapshot getSnapshot Describe the cluster as a scenario
        GET /v1/backup backUp Back up the cluster's state
        POST /v1/restore restore Restore the cluster's state from a backup
        POST /v1/ledger/accept acceptLedger Accept the state in Redis after data loss
    """,
    "subscribers": """
        GET /v1/subscribers listConsumers List subscribers' consumers
        PUT /v1/subscribers/{name} registerSubscriber Register a subscriber, and get its NATS credentials
        DELETE /v1/subscribers/{name} deleteSubscriber Delete a subscriber's consumers
        GET /v1/subscribers/{name}/dead-letters listDeadLetters List messages that were given up on
        POST /v1/subscribers/{name}/dead-letters addDeadLetter Give up on a message
    """,
    "frameworks": """
        GET /v1/frameworks listFrameworks List frameworks
        PUT /v1/frameworks/{name} registerFramework Register a framework
        DELETE /v1/frameworks/{name} deleteFramework Delete a framework
        POST /v1/frameworks/{name}/poll pollFramework Wait for offers
        POST /v1/frameworks/{name}/mute muteFramework Ask for no more offers
        POST /v1/frameworks/{name}/revive reviveFramework Ask for offers again
        POST /v1/frameworks/{name}/disconnect disconnectFramework Say that a framework is leaving
        GET /v1/frameworks/{name}/tasks listTasks List a framework's tasks
        POST /v1/frameworks/{name}/forget forgetTasks Remove tasks
        GET /v1/offers listOffers List open offers
        POST /v1/offers/{id}/accept acceptOffer Launch tasks in an offer
        POST /v1/offers/{id}/decline declineOffer Decline an offer
    """,
}

TITLES = {
    (method, path): (operation_id, tag, summary)
    for tag, lines in _ROUTES.items()
    for method, path, operation_id, summary in (line.split(maxsplit=3) for line in lines.strip().splitlines())
}


def title_of(method: str, path: str, endpoint: Callable[..., object]) -> tuple[str, str, str]:
    """Its id, tag and summary. A route that is not listed goes by its function's name."""
    first, *rest = words = endpoint.__name__.split("_")
    derived = first + "".join(map(str.title, rest)), "cluster", " ".join(words).capitalize()
    return TITLES.get((method, path), derived)
