#!/bin/sh
# Helm 4 discards what a post-renderer writes to stderr, and with it the cause of any failure. So this
# writes to Helm's own stderr, or else to the terminal. In a file, Helm would write over it.
for errors in "/proc/$PPID/fd/2" /dev/tty; do
  if [ ! -f "$errors" ] && (: >>"$errors") 2>/dev/null; then
    exec 2>>"$errors"
    break
  fi
done
exec layerhaul rewrite "$@"
