# shellcheck shell=bash
# Gives CI the Docker that a new installation has: Debian testing's, with buildx, Compose and the containerd image store.
# Its packages are unpacked into the engine's folder, so the machine keeps its own Docker.

unpack_current_docker() {
  local target=${engine_dir:?}/release
  [[ ! -d $target ]] || return 0
  say "Unpacking Debian testing's Docker into $target, once."
  install_packages mmdebstrap debian-archive-keyring && as_root install -d -m 755 "$engine_dir" || return
  as_root rm -rf "$target.part"
  # mmdebstrap reads none of this machine's apt settings, and a caching mirror depends on these.
  as_root mmdebstrap --quiet --variant=extract \
    --aptopt="$(apt-config dump | grep -E '^Acquire::(Check-Valid-Until|https?::Proxy) ')" \
    --include=docker.io,docker-cli,docker-buildx,docker-compose,iptables,kmod testing "$target.part" || return
  # Installing the package would have made these links.
  as_root ln -s iptables-nft "$target.part/usr/sbin/iptables"
  as_root ln -s ip6tables-nft "$target.part/usr/sbin/ip6tables"
  as_root mv "$target.part" "$target"
}

use_current_engine() {
  local clients=${venv:?}/tools/docker
  engine_dir=$engine_dir-current
  private_host=unix://$engine_dir/docker.sock
  unpack_current_docker || return
  { lease_private_engine && private_engine_answers; } || start_private_engine while-leased || return
  mkdir -p "$clients/bin"
  ln -sf "$engine_dir/release/usr/bin/docker" "$clients/bin/"
  ln -sfn "$engine_dir/release/usr/libexec/docker/cli-plugins" "$clients/cli-plugins"
  export DOCKER_HOST=$private_host DOCKER_CONFIG=$clients PATH=$clients/bin:$PATH
  say "Using a private engine of $(docker --version)."
  docker_api has-image || build_base_image
}
