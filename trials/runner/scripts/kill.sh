# shellcheck shell=bash disable=SC2154
# Kills the sessions given as arguments. What was started with setsid or nohup is a server, and stays.
HUP=1 TERM=15

ignores() {
  local field mask
  while read -r field mask; do
    if [[ $field == SigIgn: ]]; then return $((!(16#${mask: -8} >> ($2 - 1) & 1))); fi
  done 2>/dev/null <"/proc/$1/status"
  return 1
}

# nohup ignores only HUP. A process that ignores TERM too, or that inherited this from the command, is not under nohup.
under_nohup() { [[ $1 != "$2" ]] && ignores "$1" $HUP && ! ignores "$1" $TERM && ! ignores "$2" $HUP; }

# Agents run each tool call in a session of its own, but read its output. A server's output is read by no one.
is_tool_call() {
  local output=/proc/$1/fd/1
  [[ -p $output || -S $output ]] && ! [[ $output -ef /proc/$2/fd/1 ]] && ! ignores "$1" $HUP &&
    [[ -e /proc/$2/exe ]] # The timer and the worker both run this. A parent that the other has killed has no output.
}

doomed=() leader=()
for id; do leader[id]=1; done
# Processes are frozen first, and the search is repeated until it finds no new one, so that none escapes by forking.
for ((round = 0, more = 1; more && round < 200; round++)); do
  more=0
  list_processes
  for pid in "${pids[@]}"; do
    own=${session[pid]} up=${parent[pid]}
    # A server that stays may still print through the helpers, which end by themselves once nothing does.
    if [[ ${doomed[pid]} ]] || is_helper "$pid"; then continue; fi
    if [[ ${leader[own]} ]]; then
      under_nohup "$pid" "$own" && continue
    elif [[ ${doomed[up]} ]] && is_tool_call "$pid" "$up"; then
      leader[own]=1
    else
      continue
    fi
    kill -STOP "$pid" 2>/dev/null
    doomed[pid]=$pid more=1
  done
done
kill -KILL "${doomed[@]}" 2>/dev/null
true
