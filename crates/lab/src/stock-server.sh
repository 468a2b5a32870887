#!/bin/sh
# The three programs that recent Neutron releases have in place of neutron-server.
# The API is a WSGI module, and finds its files through the environment.
trap 'trap - TERM; kill 0' TERM
neutron-rpc-server "$@" &
neutron-periodic-workers "$@" &
pyuwsgi --module neutron.wsgi.api:application --http-socket "$API_SOCKET" \
    --master --processes 2 --lazy-apps --need-app --enable-threads --thunder-lock --die-on-term \
    --disable-logging --buffer-size 65535 --add-header 'Connection: close' &
wait $!
