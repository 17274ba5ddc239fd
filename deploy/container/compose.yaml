# `docker compose up` serves on epoll, under the default seccomp profile. For io_uring:
#   docker compose run --rm -T weft cat /usr/share/weft/seccomp/io_uring.json >io_uring.json
#   docker compose up weft-io_uring
name: weft

services:
  weft: &weft
    image: weft
    build:
      context: ../..
      dockerfile: deploy/container/Containerfile
    ports: ["127.0.0.1:8080:8080"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 40s # longer than --drain

  weft-io_uring:
    <<: *weft
    profiles: [io_uring]
    environment:
      WEFT_DRIVER: io_uring
    security_opt: ["no-new-privileges:true", "seccomp=io_uring.json"]
