# What a peer's container may do. POTLUCK_CONTAINERS picks one; docs/deploying.md has more.

services:
  # It can host shared projects. It gets no capability, and still runs as an ordinary user.
  projects:
    devices: ["${POTLUCK_FUSE:-/dev/fuse}:/dev/fuse"]
    # Docker's own profiles forbid user namespaces and mounts. Guests are still under Potluck's filter.
    security_opt: ["seccomp=unconfined", "apparmor=unconfined"]

  # Docker's defaults. It hosts all other jobs.
  plain: {}
