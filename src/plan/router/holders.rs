//! Which port had each address behind a gateway when the agent last looked, so that it notices a change of hands.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::Ipv4Addr,
};

use isospin_model::PortId;

/// A port that a pull does not mention keeps its addresses, since the server leaves out ports that are not bound.
#[derive(Debug, Default)]
pub(crate) struct Holders {
    ports: BTreeMap<Ipv4Addr, PortId>,
    addresses: BTreeMap<PortId, BTreeSet<Ipv4Addr>>,
    /// Addresses that their port has lost. Its guest may go on sending for a moment, so they are released once more,
    /// when the next port gets them or at [`Self::drop_vacated`].
    vacated: BTreeSet<Ipv4Addr>,
    /// The port that an address was taken from. A push that gives it back may only be late.
    former: BTreeMap<Ipv4Addr, PortId>,
    /// Addresses that have left a port, and whose connections have yet to be forgotten.
    pub(crate) released: BTreeSet<Ipv4Addr>,
    pub(crate) is_unsaved: bool,
}

impl Holders {
    /// Reads what `Display` wrote. Damaged lines are left out.
    pub(crate) fn read(text: &str) -> Self {
        let mut holders = Self::default();
        for (address, port) in text.lines().filter_map(|line| line.split_once(' ')) {
            if let (Ok(address), Ok(port)) = (address.parse(), port.parse()) {
                holders.assign(address, port);
            }
        }
        Self { is_unsaved: false, ..holders }
    }

    pub(crate) fn assign(&mut self, address: Ipv4Addr, port: PortId) {
        self.vacated.remove(&address);
        let holder = self.ports.get(&address).copied();
        if holder != Some(port) {
            self.release(address);
            self.former.extend(holder.map(|holder| (address, holder)));
            self.ports.insert(address, port);
            self.addresses.entry(port).or_default().insert(address);
            self.is_unsaved = true;
        }
    }

    /// Gives the port these addresses and no others, as a push says. It does not get back one that its successor still
    /// has: then the answer is false, and only a pull can tell.
    pub(crate) fn set(&mut self, port: PortId, addresses: &BTreeSet<Ipv4Addr>) -> bool {
        for address in self.addresses.get(&port).map(|held| held - addresses).unwrap_or_default() {
            if self.vacated.insert(address) {
                self.released.insert(address);
            }
        }
        let mut is_believed = true;
        for address in addresses {
            if self.former.get(address) == Some(&port) && !self.vacated.contains(address) {
                is_believed = false;
            } else {
                self.assign(*address, port);
            }
        }
        is_believed
    }

    pub(crate) fn has_vacated(&self) -> bool {
        !self.vacated.is_empty()
    }

    pub(crate) fn drop_vacated(&mut self) {
        for address in std::mem::take(&mut self.vacated) {
            self.release(address);
        }
    }

    fn release(&mut self, address: Ipv4Addr) {
        let Some(port) = self.ports.remove(&address) else { return };
        self.former.remove(&address);
        let held = self.addresses.entry(port).or_default();
        held.remove(&address);
        if held.is_empty() {
            self.addresses.remove(&port);
        }
        self.released.insert(address);
        self.is_unsaved = true;
    }
}

impl fmt::Display for Holders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ports.iter().try_for_each(|(address, port)| writeln!(f, "{address} {port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_released_by_its_ports_loss_or_by_another_holder() {
        let [a, b, c] = [1, 2, 3].map(|last| Ipv4Addr::new(10, 0, 0, last));
        let (old, new) = (PortId::random(), PortId::random());
        let mut holders = Holders::default();
        holders.set(old, &[a, b, c].into());
        let mut holders = Holders::read(&format!("{holders}10.0.0.4 half a li"));
        holders.assign(a, old);
        assert!(holders.released.is_empty() && !holders.is_unsaved);

        holders.assign(b, new);
        holders.set(old, &[a].into());
        assert_eq!(std::mem::take(&mut holders.released), [b, c].into());
        holders.drop_vacated();
        assert_eq!(holders.released, [c].into());
        assert_eq!(holders.to_string(), format!("{a} {old}\n{b} {new}\n"));
    }

    #[test]
    fn a_late_push_does_not_take_an_address_from_its_new_holder() {
        let (address, old, new) = (Ipv4Addr::new(10, 0, 0, 1), PortId::random(), PortId::random());
        let mut holders = Holders::default();
        assert!(holders.set(old, &[address].into()) && holders.set(new, &[address].into()));
        holders.released.clear();
        assert!(!holders.set(old, &[address].into()));
        holders.set(old, &[].into());
        assert!(holders.released.is_empty() && !holders.has_vacated());

        holders.set(new, &[].into());
        assert!(holders.set(old, &[address].into()), "it may return once it is free");
        assert_eq!(holders.to_string(), format!("{address} {old}\n"));
    }
}
