"""Runs stock's SR-IOV agent on virtual functions that are files, since the test machines have no real ones.

The directory in FUNCTIONS has a file for each PCI slot that a guest has, which holds the MAC address. What the agent
sets on a function is printed.
"""

import importlib
import os
from pathlib import Path
from typing import Any

agent: Any = importlib.import_module("neutron.plugins.ml2.drivers.mech_sriov.agent.sriov_nic_agent")


class Functions:
    def get_assigned_devices_info(self) -> set[Any]:
        files = Path(os.environ["FUNCTIONS"]).iterdir()
        return {agent.agent_rpc.DeviceInfo(file.read_text(), file.name) for file in files}

    def device_exists(self, mac: str, slot: str) -> bool:
        return (mac, slot) in self.get_assigned_devices_info()

    def __getattr__(self, name: str) -> Any:
        return lambda *arguments: name.startswith("set_") and print(name, *arguments, flush=True)


agent.esm.ESwitchManager = Functions
agent.main()
