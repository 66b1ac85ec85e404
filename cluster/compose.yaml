# A Ray head, workers, Redis and an S3 server on one machine. docs/cluster.md walks through it.
# The network is internal: no port is published, and nothing inside can reach out.

name: rlcourse-cluster

x-build: &build
  context: ..
  dockerfile: cluster/Dockerfile
  network: ${BUILD_NETWORK:-default}

x-node: &node
  build: {<<: *build, target: node, args: {EXTRAS: "${EXTRAS:-}"}}
  init: true
  shm_size: 2gb
  volumes: [cache:/root/.cache] # compiled kernels

services:
  head:
    <<: *node
    # It offers Ray no CPU, which leaves its own to the learner.
    command: ray start --head --block --port 6379 --num-cpus 0 --include-dashboard false --object-store-memory 500000000
    environment:
      RAY_AUTH_TOKEN: &token ${RAY_AUTH_TOKEN:?set it as docs/cluster.md shows}
      RLCOURSE_REDIS_URL: redis://redis:6379
      REDIS_PASSWORD: &password ${REDIS_PASSWORD:?set it as docs/cluster.md shows}
      AWS_ENDPOINT_URL: http://s3:9000
      AWS_ACCESS_KEY_ID: &key ${S3_ACCESS_KEY:?set it as docs/cluster.md shows}
      AWS_SECRET_ACCESS_KEY: &secret ${S3_SECRET_KEY:?set it as docs/cluster.md shows}
    healthcheck: {test: ray health-check, interval: 5s, timeout: 30s, retries: 30}
    depends_on: [redis, s3]

  worker:
    <<: *node
    command: ray start --block --address head:6379 --num-cpus 1 --object-store-memory 500000000
    environment: {RAY_AUTH_TOKEN: *token}
    deploy: {replicas: 2}
    restart: unless-stopped
    depends_on: {head: {condition: service_healthy}}

  redis:
    build: {<<: *build, target: redis}
    # The password goes through a pipe, since any user of the host can read a command line.
    command:
      - bash
      - -c
      - exec redis-server - <<< "requirepass '$$REDIS_PASSWORD'" --save '' --client-output-buffer-limit pubsub 1gb 0 0
    environment: {REDIS_PASSWORD: *password}

  s3:
    build: {<<: *build, target: s3}
    command: [sh, -c, mkdir -p /data/runs && exec minio server --quiet /data] # a folder there is a bucket
    environment: {MINIO_ROOT_USER: *key, MINIO_ROOT_PASSWORD: *secret}
    volumes: [s3:/data]

networks:
  default: {internal: true}

volumes:
  cache:
  s3:
