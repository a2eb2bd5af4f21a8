#!/usr/bin/env bash
# Run as root: private-engine.sh start DIR UID (until-stopped | while-leased)
# Runs dockerd in a network namespace of its own, which leaves the machine's network and firewall alone.
# It stays behind to stop the engine, because by then sudo would want a password again.
set -eu
dir=$2 user=$3 lifetime=$4

if [[ $1 == start ]]; then
  exec 7>"$dir/starting" && flock 7
  # The pipe closes when the engine is ready or has failed.
  setsid --fork bash "$0" supervise "$dir" "$user" "$lifetime" </dev/null 2>&1 7>&- | cat
  exit
fi

cd "$dir"
exec 8>running
flock --nonblock 8 || exit 0

# A killed engine leaves these behind, and its process ids may since have gone to other programs.
rm -f pid docker.sock exec/containerd/containerd.pid
: >log
if [[ -d release ]]; then
  # A release that current-engine.sh unpacked needs its own libraries, so the engine sees that /usr and no other.
  echo '{"features": {"containerd-snapshotter": true}}' >daemon.json
  launch=(unshare --net --mount sh -c 'ip link set lo up && mount --bind release/usr /usr && exec /usr/sbin/dockerd "$@"')
else
  echo '{}' >daemon.json
  launch=(unshare --net sh -c 'ip link set lo up && exec dockerd "$@"')
fi
"${launch[@]}" dockerd \
  --config-file "$dir/daemon.json" --data-root "$dir/data" --exec-root "$dir/exec" --pidfile "$dir/pid" \
  --containerd-namespace "evalsite-$user" --host "unix://$dir/docker.sock" >>log 2>&1 8>&- &
engine=$!
is_alive() { kill -0 "$engine" 2>/dev/null; }

until grep -q 'API listen on' log; do
  is_alive || exit 1
  if ((SECONDS > 90)); then kill "$engine" && exit 1; fi
  sleep 0.1
done
chown "$user" docker.sock
chmod a+r pid
exec >>log 2>&1

if [[ $lifetime == while-leased ]]; then
  exec 9<.
  while is_alive; do
    if flock --exclusive --wait 1 9; then kill "$engine" && break; fi
  done
fi
wait "$engine" || true
# Before the lease, so that whoever waits for that can start a new engine.
exec 8>&-
