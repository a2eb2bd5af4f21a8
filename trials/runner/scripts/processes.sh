# shellcheck shell=bash disable=SC2034
# Put before each other script. Builtins only: it must work when the container has no memory or pids left to fork.
shopt -s nullglob dotglob

# Fills pids, name, parent and session with the living processes, but for the container's first and this script.
list_processes() {
  pids=() name=() parent=() session=()
  local path pid stat fields
  for path in /proc/[0-9]*; do
    pid=${path#/proc/} stat=
    { read -r -d '' stat <"$path/stat"; } 2>/dev/null
    # The name, in brackets, may hold anything; what follows is plain numbers.
    # shellcheck disable=SC2206
    fields=(${stat##*) })
    if [[ $stat && $pid != 1 && $pid != "$BASHPID" && ${fields[0]} != Z ]]; then
      stat=${stat#*(}
      pids+=("$pid") name[pid]=${stat%)*} parent[pid]=${fields[1]} session[pid]=${fields[3]}
    fi
  done
}

# Sets line to the command line of a process.
read_command_line() {
  local word
  line=
  while IFS= read -r -d '' word; do line+="${word//$'\n'/ } "; done 2>/dev/null <"/proc/$1/cmdline"
  line=${line% }
}

# The helpers that run.sh starts name themselves, and a relay has a child that does the copying.
is_helper() { [[ ${name[$1]} == evalsite-* || ${name[${parent[$1]}]} == evalsite-relay ]]; }

# Prints the session and the command line of each process. A helper's command line is left empty.
report_processes() {
  local pid
  list_processes
  for pid in "${pids[@]}"; do
    [[ ${session[pid]} == "$$" ]] && continue
    line=
    is_helper "$pid" || read_command_line "$pid"
    echo "process ${session[pid]} ${line:0:400}"
  done
}
