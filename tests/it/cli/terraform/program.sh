#!/bin/sh
# Stands in for terraform. It prints the files that a test has put in its folder, and logs its arguments.
echo "$*" >>calls
for last; do :; done
case "$1 $last" in
  'show -no-color') cat state.json ;;
  show*) cat "$last" ;;
  'plan '*) case "$*" in *-replace=*) cp probe.json "${last#-out=}" ;; *) cp plan.json "${last#-out=}" ;; esac ;;
  apply*) exit "$(cat status)" ;;
esac
