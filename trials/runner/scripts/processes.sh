# shellcheck shell=bash disable=SC2034
# This is put before each other script. It uses only builtins, so it works when there is no memory or pid left to fork.
shopt -s nullglob dotglob

# Fills pids, name, state, parent and session with all living processes, except the container's first and this script.
list_processes() {
  pids=() name=() state=() parent=() session=()
  local path pid stat fields
  for path in /proc/[0-9]*; do
    pid=${path#/proc/} stat=
    { read -r -d '' stat <"$path/stat"; } 2>/dev/null
    # The name, in brackets, may hold anything; what follows is plain numbers.
    # shellcheck disable=SC2206
    fields=(${stat##*) })
    if [[ $stat && $pid != 1 && $pid != "$BASHPID" && ${fields[0]} != Z ]]; then
      stat=${stat#*(}
      pids+=("$pid") name[pid]=${stat%)*} state[pid]=${fields[0]} parent[pid]=${fields[1]} session[pid]=${fields[3]}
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
