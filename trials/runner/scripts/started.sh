# shellcheck shell=bash disable=SC2154
# Waits until an entry point has ended, or has come to the command that it was given.
# The arguments are the seconds to wait, the seconds to wait for a set-up script, and the words of the entry point.
seconds=$1
hands_over='(exec( .*)? |[;&] *|^\s*)"?\$\{?[@*]'
for word in "${@:3}"; do
  file=$(type -P -- "$word") || file=$word
  if [[ $word =~ $hands_over ]] || { [[ -f $file ]] && grep -sv '^\s*#' "$file" | grep -qE "$hands_over"; }; then
    seconds=$2 && echo sets-up
  fi
done

for ((SECONDS = 0, ready = 0; ; )); do
  list_processes
  for pid in "${pids[@]}"; do
    read_command_line "$pid"
    if [[ ${name[pid]} == evalsite-end* ]]; then echo "exited ${name[pid]#evalsite-end}" && ready=1; fi
    if [[ $line == "sleep infinity" ]]; then ready=1; fi
  done
  if ((ready || SECONDS > seconds)); then break; fi
  sleep 0.1
done

# Without the subshell of start.sh, nothing starts the entry point again once the agent works.
for pid in "${pids[@]}"; do
  if [[ ${name[pid]} == evalsite-start || ${name[pid]} == evalsite-end* ]]; then kill -KILL "$pid"; fi
done
