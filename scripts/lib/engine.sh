# shellcheck shell=bash
# Finds a Docker engine, installs one, or starts a private one.

# Short, because a socket's path is limited to about 100 bytes. Not under /tmp, because root writes here.
engine_dir=${EVALSITE_ENGINE_DIR:-/var/lib/evalsite-engine/$(id -u)}
private_host=unix://$engine_dir/docker.sock

docker_api() { "${venv:?}/bin/python" "${root:?}/scripts/lib/docker_api.py" "$@"; }

# Evalsite reads this file, so that it finds the private engine from any shell. Other lines in it are kept.
record_docker_host() {
  local file=$venv/evalsite.env lines
  lines=$(
    grep -sv '^DOCKER_HOST=' "$file" || true
    [[ -z $1 ]] || echo "DOCKER_HOST=$1"
  )
  if [[ $lines ]]; then echo "$lines" >"$file"; else rm -f "$file"; fi
}

install_dockerd() {
  # Docker's own packages conflict with Debian's, so any dockerd will do.
  if as_root sh -c 'command -v dockerd' >/dev/null; then return; fi
  install_packages docker.io ca-certificates || return
  # Images are built by the docker command. Newer releases keep it and its builder in packages of their own.
  local package
  for package in docker-cli docker-buildx; do
    if apt-cache show "$package" >/dev/null 2>&1; then install_packages "$package" || return; fi
  done
}

install_docker() {
  install_dockerd || return
  if [[ -d /run/systemd/system ]]; then as_root systemctl start docker || true; fi
}

# A shared lock, held until this process ends, across exec too. It waits for an engine that is stopping.
lease_private_engine() { exec 9<"$engine_dir" && flock --shared 9; }

private_engine_answers() { [[ $(DOCKER_HOST=$private_host docker_api state) == ready ]]; }

start_private_engine() {
  say "Starting a private engine in $engine_dir."
  install_packages iproute2 iptables && as_root install -d -m 755 "$engine_dir" && lease_private_engine || return
  as_root bash "$root/scripts/lib/private-engine.sh" start "$engine_dir" "$(id -u)" "$1" 9<&-
  private_engine_answers && return
  say "The private engine did not start. The end of $engine_dir/log:"
  as_root tail -n 5 "$engine_dir/log" >&2
  return 1
}

build_base_image() (
  say "No registry can be reached from it, so debian:bookworm-slim is built from Debian's packages, once."
  install_packages mmdebstrap debian-archive-keyring || exit
  archive=$(mktemp) || exit
  trap 'rm -f "$archive"' EXIT
  as_root mmdebstrap --quiet --variant=minbase --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' bookworm - >"$archive" &&
    docker_api import-image "$archive"
)

use_private_engine() {
  export DOCKER_HOST=$private_host
  record_docker_host "$private_host"
  say "Using a private Docker engine. Its containers have no outside network."
  docker_api has-image || build_base_image && return
  say "debian:bookworm-slim could not be built, so the starter tasks cannot run. Run this again to retry."
  return 1
}

# set_up_engine (until-stopped | while-leased): how long a private engine that it starts is to live.
# Fails, having said why, if trials cannot run.
set_up_engine() {
  local state
  [[ ${DOCKER_HOST:-} != "$private_host" ]] || unset DOCKER_HOST
  state=$(docker_api state)

  # An engine that the user named is never replaced by another.
  if [[ $state == absent && -z ${DOCKER_HOST:-} ]]; then
    if [[ -d $engine_dir ]] && lease_private_engine && private_engine_answers; then
      use_private_engine
      return
    fi
    say "No Docker engine answers."
    if can_install && install_docker; then
      state=$(docker_api state)
      if [[ $state == absent ]] && start_private_engine "$1"; then
        use_private_engine
        return
      fi
    fi
  fi

  record_docker_host ""
  if [[ $state == ready ]]; then
    return 0
  elif [[ $state == refused ]]; then
    say "A Docker engine is there, but $(id -un) may not use it. Join its group, which is as powerful as root," \
      "with \`sudo usermod -aG docker $(id -un)\`, then log in again and rerun this."
  elif [[ ${DOCKER_HOST:-} ]]; then
    say "No Docker engine answers at DOCKER_HOST=$DOCKER_HOST. Start that engine, or unset the variable."
  else
    say "Start Docker, or get it from https://docs.docker.com/get-started/get-docker/ (on macOS: Docker Desktop or Colima)."
  fi
  return 1
}
