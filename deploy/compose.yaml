# A scheduler and workers that share ./data, which must be writable by user 1000. No port is published.
#   docker compose build
#   docker compose up --detach --scale worker=4
#   docker compose run --rm client submit job.yaml --cluster /cluster/main --detach
x-cohortrisk: &cohortrisk
  image: cohortrisk:0.1.0
  # The scheduler builds it, and no registry has it.
  pull_policy: never
  init: true
  volumes: [./data:/data, cluster:/cluster]

services:
  scheduler:
    <<: *cohortrisk
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [cluster, start, /cluster/main, --workers, "0", --host, scheduler, --foreground]
    healthcheck:
      test: [CMD, test, -f, /cluster/main/cluster.json]
      interval: 2s
  worker:
    <<: *cohortrisk
    command: [cluster, join, /cluster/main]
    restart: on-failure
    depends_on:
      scheduler: {condition: service_healthy}
  client:
    <<: *cohortrisk
    profiles: [client]

volumes:
  cluster:
