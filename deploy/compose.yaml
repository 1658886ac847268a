# PostgreSQL and two replicas, for one machine. See docs/operations.md.
name: baton

x-replica: &replica
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  # The ports are published on loopback only.
  command: [serve, --allow-plaintext]
  environment:
    BATON_DATABASE: postgres://baton:${POSTGRES_PASSWORD:?choose a password of letters and digits}@postgres/baton?sslmode=disable
    BATON_FILES: /var/lib/baton/files
    # The names under which other containers reach the HTTP port.
    BATON_ALLOW_HOST: baton-1,baton-2
  volumes:
    # The first replica to start makes the keyring here, and the other reads it. Both keep files here.
    - keyring:/var/lib/baton
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  depends_on:
    postgres:
      condition: service_healthy

services:
  postgres:
    image: postgres:15
    command: [postgres, -c, max_locks_per_transaction=256]
    environment:
      POSTGRES_USER: baton
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that initializes the database listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=baton]
      interval: 2s
      retries: 30
    restart: unless-stopped
  baton-1:
    <<: *replica
    ports: ["127.0.0.1:7470:7470", "127.0.0.1:7471:7471"]
  baton-2:
    <<: *replica
    ports: ["127.0.0.1:7480:7470", "127.0.0.1:7481:7471"]

volumes:
  database:
  keyring:
