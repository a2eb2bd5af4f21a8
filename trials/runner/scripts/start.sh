# shellcheck shell=bash
# A container's first process. The arguments are its lifetime, what the image or the task runs, and a second way to
# run that, in case it rejects our arguments. started.sh reads how it ended from the name that the subshell takes.
if [[ $2 ]]; then
  # Without job control, what runs in the background would ignore Ctrl-C for good.
  set -m
  (
    printf evalsite-start >"/proc/$BASHPID/comm"
    for line in "$2" ${3:+"$3"}; do
      (eval "exec $line")
      status=$?
      if ((status == 0)); then break; fi
    done
    printf evalsite-end%s "$status" >"/proc/$BASHPID/comm"
    read -r <> <(:)
  ) &
fi
# The kernel itself reaps the children of a process that ignores CHLD. And as the first process, sleep cannot be
# killed from inside, and ends the container if no worker ever returns.
trap '' CHLD
exec sleep "$1"
