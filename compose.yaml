# So that `docker compose up` works from here too.
include:
  - docker/compose.yaml
