#!/bin/sh
# The guest's nc. Tempest expects UDP, -k, and a command with arguments after -e, which Debian's busybox lacks.
options=
while [ $# -gt 0 ] && [ "$1" != -e ]; do
    options="$options $1"
    shift
done
if [ $# -gt 0 ]; then
    shift
    set -- --sh-exec "$*"
fi
# Under this name, killall nc finds it.
# shellcheck disable=SC2086,SC3038 # the options are words, and busybox has exec -a
exec -a nc /bin/ncat $options "$@"
