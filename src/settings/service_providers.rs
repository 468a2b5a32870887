//! `[service_providers] service_provider`, which names a Python driver for a type of service.

use super::report::Verdict;

pub(super) const OPTION: (&str, &str) = ("service_providers", "service_provider");

/// The only type that Neutron itself reads. Each of the others is read by a service plugin from another project.
const ROUTERS: &str = "L3_ROUTER_NAT";
const ROUTER_PACKAGE: &str = "neutron.services.l3_router.service_providers.";
/// Neutron loads these whether or not they are named, and picks one by a router's `distributed` and `ha`.
const ROUTER_DRIVERS: [&str; 4] = ["single_node.SingleNodeDriver", "ha.HaDriver", "dvr.DvrDriver", "dvrha.DvrHaDriver"];

pub(super) fn judge(value: &str) -> (Verdict, String) {
    let is_built_in = |driver: &str| driver.strip_prefix(ROUTER_PACKAGE).is_some_and(|it| ROUTER_DRIVERS.contains(&it));
    match Vec::from_iter(value.trim().split(':'))[..] {
        [""] => (Verdict::Harmless, "it names no provider".to_owned()),
        [service, _, driver] | [service, _, driver, "" | "default"] => {
            if service != ROUTERS {
                (Verdict::Harmless, format!("only a service plugin for {service} would read it"))
            } else if is_built_in(driver) {
                (Verdict::Harmless, "this kind of router is built in".to_owned())
            } else {
                (Verdict::Unsupported, format!("isospin does not support router drivers written in Python: {driver}"))
            }
        }
        _ => (Verdict::Invalid, "expected type:name:driver, or type:name:driver:default".to_owned()),
    }
}
