# shellcheck shell=bash disable=SC2154
# Starts two helpers, and then replaces itself with a command. The arguments are the command line, and its time limit in
# milliseconds if it has one.
# The caller defines kill_sessions.

# Two seconds after a command has ended, the engine stops reading its output. A server that it left behind would then
# die or block at its next line. So all output passes through here, and from then on is thrown away.
relay() {
  local relay=$BASHPID
  printf evalsite-relay >"/proc/$relay/comm"
  exec 3> >(timer "$1" >/dev/null)
  command -p cat && exit
  exec >/dev/null
  command -p cat
  exit
}

# Keeps the limit, also while the worker is stalled. Its input closes when the relay ends.
timer() {
  local left=${1:-$((1 << 60))} step=1000 nap
  printf evalsite-timer >"/proc/$BASHPID/comm"
  while [[ -e /proc/$$ ]]; do
    if ((left <= 0)); then kill_sessions $$; break; fi
    ((step = step < left ? step : left))
    printf -v nap %d.%03d $((step / 1000)) $((step % 1000))
    read -r -t "$nap"
    if (($? > 128)); then
      ((left -= step, step = step < 500 ? step * 2 : 1000))
    elif [[ -e /proc/$$ ]]; then
      # The command is about to end, or has sent its output elsewhere. This input never closes.
      exec <> <(:)
      relay='' step=5
    fi
  done
  # If the relay outlasts the command, its first cat is killed, so that it goes on to discard the output.
  if [[ $relay ]] && { read -r -t 2 || (($? > 128)); }; then
    list_processes
    for pid in "${pids[@]}"; do
      if [[ ${parent[pid]} == "$relay" && ! /proc/$pid/fd/1 -ef /dev/null ]]; then kill -KILL "$pid"; fi
    done
  fi
}

# The helpers must not be children of the command, because it may wait for all of its children.
exec 3> >(
  trap '' HUP TERM
  cd / && { relay "$2" <&0 2>/dev/null & }
)
wait $! 2>/dev/null
exec bash -c "$1" </dev/null >&3 2>&1 3>&-
