# shellcheck shell=bash
# Runs the tests. As in Harbor their output goes straight to a file, which they may read, and the log follows that.
output=/logs/verifier/test-stdout.txt
: >$output || exec /tests/test.sh
exec 3<$output
# Nothing is written to the pipe. It closes when the tests have ended.
{ /tests/test.sh >$output 2>&1 3<&-; exit; } | {
  while cat <&3; read -r -t 0.2; (($? > 128)); do :; done
  cat <&3
}
exit "${PIPESTATUS[0]}"
