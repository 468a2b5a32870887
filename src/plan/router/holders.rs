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
        if self.ports.get(&address) != Some(&port) {
            self.release(address);
            self.ports.insert(address, port);
            self.addresses.entry(port).or_default().insert(address);
            self.is_unsaved = true;
        }
    }

    /// Gives the port these addresses and no others.
    pub(crate) fn set(&mut self, port: PortId, addresses: &BTreeSet<Ipv4Addr>) {
        for address in self.addresses.get(&port).map(|held| held - addresses).unwrap_or_default() {
            if self.vacated.insert(address) {
                self.released.insert(address);
            }
        }
        for address in addresses {
            self.assign(*address, port);
        }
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
}
