"""Answers for the installed oslo.policy and Neutron: `oracle.py defaults|verdicts FILE` prints JSON."""

import importlib
import json
import logging
import pkgutil
import sys
from pathlib import Path
from typing import Any

from neutron import policy as neutron_policy
from neutron.conf import policies
from neutron.extensions import rbac, securitygroup
from neutron_lib.api import definitions
from neutron_lib.plugins import directory
from neutron_lib.policy import _engine
from oslo_config import cfg
from oslo_policy import policy


class Parents:
    """Stands in for the core plugin. A parent's id is its project, and the network `blue` is shared."""

    def get_network(self, _context: Any, name: str, fields: Any = None) -> dict[str, Any]:
        return {"project_id": name, "shared": name == "blue"}

    get_security_group = get_network


class Complaints(logging.Handler):
    """oslo.policy only logs that a rule does not parse."""

    count = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.count += 1


def verdicts(cases: list[dict[str, Any]]) -> list[list[bool] | None]:
    """For each set of rules, the verdict of `asked` on each question, or nothing if a rule does not parse."""
    assert neutron_policy.OwnerCheck, "importing it registers Neutron's checks"
    cfg.CONF([], default_config_files=[], default_config_dirs=[])
    directory.add_plugin("CORE", Parents())
    complaints = Complaints(logging.ERROR)
    logging.getLogger("oslo_policy").addHandler(complaints)
    enforcer = policy.Enforcer(cfg.CONF, use_conf=False)
    answers: list[list[bool] | None] = []
    for case in cases:
        before = complaints.count
        enforcer.set_rules(policy.Rules.load(case["file"], "default"))
        if complaints.count > before:
            answers.append(None)
            continue
        asked = policy.RuleCheck("rule", "asked")
        answers.append([bool(enforcer.enforce(asked, target, caller)) for caller, target in case["questions"]])
    return answers


def attributes(collection: str) -> dict[str, Any]:
    modules = pkgutil.iter_modules(definitions.__path__)
    sources = [rbac, securitygroup, *(importlib.import_module(f"{definitions.__name__}.{it.name}") for it in modules)]
    found: dict[str, dict[str, Any]] = {}
    for source in sources:
        for name, fields in (getattr(source, "RESOURCE_ATTRIBUTE_MAP", None) or {}).get(collection, {}).items():
            found.setdefault(name, {}).update(fields)
    given = {name: it for name, it in found.items() if it.get("allow_post") or it.get("allow_put")}
    plain = (bool, int, str, list, dict, type(None))
    return {
        "checked": sorted(name for name, it in given.items() if "enforce_policy" in it),
        "defaults": {
            name: it["default"]
            for name, it in given.items()
            if it.get("allow_post") and isinstance(it.get("default", ...), plain)
        },
    }


def defaults(kinds: dict[str, Any]) -> dict[str, Any]:
    lines = {}
    for rule in [*_engine.list_rules(), *policies.list_rules()]:
        columns = [rule.name, rule.check_str or "@"]
        if old := rule.deprecated_rule:
            columns += [old.check_str or "@"] + [old.name] * (old.name != rule.name)
        lines[rule.name] = "\t".join(columns)
    plurals = {kind: kind[:-1] + "ies" if kind.endswith("y") else kind + "s" for kind in kinds}
    return {"rules": sorted(lines.values()), "attributes": {kind: attributes(plurals[kind]) for kind in kinds}}


if __name__ == "__main__":
    content = json.loads(Path(sys.argv[2]).read_text())
    print(json.dumps(verdicts(content) if sys.argv[1] == "verdicts" else defaults(content)))
