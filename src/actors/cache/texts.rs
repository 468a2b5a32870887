//! Each port's text in the last disk copy. Few change between two saves, and encoding them is most of a save's work.

use std::{collections::HashMap, sync::Arc};

use serde_json::value::{RawValue, to_raw_value};

use crate::{msgs::objects::Port, plan::cache::Item};

/// By the port's place in memory. While it is held here, it cannot change and no other can take that place.
#[derive(Default)]
pub(super) struct PortTexts(HashMap<usize, (Arc<Port>, Arc<RawValue>)>);

impl PortTexts {
    /// Forgets the ports that are not among the items.
    pub(super) fn encode(&mut self, items: Vec<Item>) -> serde_json::Result<Vec<Arc<RawValue>>> {
        let mut earlier = std::mem::replace(&mut self.0, HashMap::with_capacity(items.len()));
        let mut texts = Vec::with_capacity(items.len());
        for item in items {
            let Item::Port(port) = &item else {
                texts.push(to_raw_value(&item)?.into());
                continue;
            };
            let place = Arc::as_ptr(port).addr();
            let entry = match earlier.remove(&place) {
                Some(entry) => entry,
                None => (port.clone(), to_raw_value(&item)?.into()),
            };
            texts.push(entry.1.clone());
            self.0.insert(place, entry);
        }
        Ok(texts)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use uuid::Uuid;

    use super::*;

    #[test]
    fn only_a_port_that_has_changed_is_encoded_again() {
        let fields = json!({
            "id": Uuid::nil(), "revision": 1, "network_id": Uuid::nil(), "mac": "fa:16:3e:00:00:01", "status": "DOWN",
            "fixed_ips": [], "security_groups": [], "bindings": [],
        });
        let mut port: Arc<Port> = serde_json::from_value(fields).unwrap();
        let mut texts = PortTexts::default();
        let mut encode = |port: &Arc<Port>| texts.encode(vec![Item::Port(port.clone())]).unwrap().remove(0);
        let first = encode(&port);
        assert!(Arc::ptr_eq(&first, &encode(&port)));

        Arc::make_mut(&mut port).revision = 2;
        assert_eq!(serde_json::from_str::<Item>(encode(&port).get()).unwrap(), Item::Port(port.clone()));
        texts.encode(Vec::new()).unwrap();
        assert_eq!(Arc::strong_count(&port), 1);
    }
}
