"""Prints each event of the topic `notifications` as oslo.messaging's own listener hands it over."""

import json
import sys
import threading

import oslo_messaging
from oslo_config import cfg


class Endpoint:
    def info(self, context: object, publisher_id: str, event_type: str, payload: object, metadata: object) -> None:
        print(publisher_id, event_type, json.dumps(payload, sort_keys=True), json.dumps(context), flush=True)


cfg.CONF(sys.argv[1:])
transport = oslo_messaging.get_notification_transport(cfg.CONF)
targets = [oslo_messaging.Target(topic="notifications", exchange="neutron")]
listener = oslo_messaging.get_notification_listener(transport, targets, [Endpoint()], executor="threading")
# One thread keeps the order.
listener.start(override_pool_size=1)
threading.Event().wait()
