# shellcheck shell=bash
# Reports what the task itself has running, and what it has in /logs/verifier.
report_processes
for path in /logs/verifier/*; do echo "log ${path##*/}"; done
