"""Reads versioned objects from a file, a JSON list, with stock Neutron's own classes.

Fails on one that does not load or, if it is of this release's version, lacks a field or has one too many.
"""

import importlib
import json
import sys
from typing import Any

for module in ("address_group", "network", "port_forwarding", "ports", "qos.policy", "securitygroup", "subnet"):
    importlib.import_module(f"neutron.objects.{module}")
for module in ("allowedaddresspairs", "extra_dhcp_opt", "port_security"):
    importlib.import_module(f"neutron.objects.port.extensions.{module}")
base: Any = importlib.import_module("neutron.objects.base")


def check(value: Any) -> None:
    if isinstance(value, list):
        for item in value:
            check(item)
    elif isinstance(value, dict):
        loaded = base.NeutronObject.clean_obj_from_primitive(value)
        data = value["versioned_object.data"]
        if value["versioned_object.version"] == type(loaded).VERSION and set(data) != set(loaded.fields):
            sys.exit(f"{loaded.obj_name()} differs in {set(data) ^ set(loaded.fields)}")
        check(list(data.values()))


with open(sys.argv[1], encoding="utf-8") as file:
    objects = json.load(file)
check(objects)
print(len(objects))
