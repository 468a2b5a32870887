//! What the server makes of trunks, with no agent.

use isospin_lab::{Api, Lab, Resource, Result, Value, json, refused};

use crate::ISOSPIN;

fn vlan(port: &Resource, id: impl Into<Value>) -> Value {
    json!({"port_id": port.id(), "segmentation_type": "vlan", "segmentation_id": id.into()})
}

fn member_of(api: &Api, project: &str) -> Api {
    api.with_header("X-Project-Id", project).with_header("X-Roles", "member")
}

#[test]
fn a_port_is_in_one_trunk_and_a_vlan_has_one_port() -> Result<()> {
    let lab = Lab::api_only(ISOSPIN).up()?;
    let api = lab.api();
    let network = api.network_with("198.19.0.0/24", json!({"mtu": 1400}))?;
    let [parent, first, second] = [(); 3].map(|()| api.port(&network).unwrap());
    let trunk = api.trunk(&parent, &[(&first, 10)])?;
    assert_eq!((trunk.text("status"), &trunk["sub_ports"]), ("DOWN", &json!([vlan(&first, 10)])));
    let mut detail = vlan(&first, 10);
    detail["mac_address"] = json!(first.mac());
    assert_eq!(api.show(&parent)?["trunk_details"], json!({"trunk_id": trunk.id(), "sub_ports": [detail]}));
    assert!(api.show(&first)?["trunk_details"].is_null());

    let add = |subports: Value, status, cause| {
        refused(api, &format!("PUT {}/add_subports", trunk.path()), json!({"sub_ports": subports}), status, cause);
    };
    let larger = api.port(&api.network_with("198.19.1.0/24", json!({"mtu": 1401}))?)?;
    let owned = api.port_with(&network, json!({"device_id": "guest"}))?;
    add(json!([vlan(&second, 10)]), 409, "VLAN 10");
    add(json!([vlan(&first, 11)]), 409, "subport of a trunk already");
    add(json!([vlan(&parent, 11)]), 409, "in use");
    add(json!([vlan(&larger, 11)]), 409, "MTU");
    add(json!([vlan(&second, 11), vlan(&owned, 12)]), 409, "belongs to");
    add(json!([vlan(&second, 11), vlan(&second, 12)]), 400, "twice");
    add(json!([vlan(&second, 11), vlan(&larger, 11)]), 400, "twice");
    for number in [json!(0), json!(4095), json!("ten")] {
        add(json!([vlan(&second, number)]), 400, "from 1 to 4094");
    }
    add(json!([{"port_id": second.id()}]), 400, "needs both");
    add(json!([{"port_id": second.id(), "segmentation_type": "inherit"}]), 400, "VLAN segment");
    assert_eq!(api.show(&trunk)?["sub_ports"], trunk["sub_ports"], "a refused request adds none");

    for port in [&parent, &first] {
        refused(api, &format!("DELETE {}", port.path()), Value::Null, 409, trunk.id());
        refused(api, "POST trunks", json!({"trunk": {"port_id": port.id()}}), 409, port.id());
        refused(api, &format!("PUT {}", port.path()), json!({"port": {"device_owner": "network:dhcp"}}), 409, "trunk");
    }
    let remove = format!("PUT {}/remove_subports", trunk.path());
    refused(api, &remove, json!({"sub_ports": [{"port_id": second.id()}]}), 404, second.id());
    api.update(&trunk, json!({"admin_state_up": false}))?;
    add(json!([vlan(&second, 11)]), 409, "disabled");
    api.update(&trunk, json!({"admin_state_up": true}))?;

    api.update(&parent, json!({"binding:host_id": "nowhere"}))?;
    refused(api, &format!("DELETE {}", trunk.path()), Value::Null, 409, "bound");
    assert_eq!(api.show(&trunk)?.text("status"), "ERROR");
    add(json!([vlan(&second, 11)]), 409, "ERROR");
    api.update(&parent, json!({"binding:host_id": ""}))?;
    assert_eq!((api.show(&trunk)?.text("status"), api.show(&first)?.text("binding:host_id")), ("DOWN", ""));
    api.delete(&trunk)?;
    assert_eq!(api.show(&first)?.text("device_owner"), "");
    [parent, first].iter().try_for_each(|port| api.delete(port))
}

#[test]
fn a_networks_owner_cannot_put_another_projects_port_in_a_trunk() -> Result<()> {
    let lab = Lab::api_only(ISOSPIN).up()?;
    let (owner, guest) = (member_of(lab.api(), "owner"), member_of(lab.api(), "guest"));
    let network = owner.network("198.19.0.0/24")?;
    lab.api().update(&network, json!({"shared": true}))?;
    let (trunk, foreign) = (owner.trunk(&owner.port(&network)?, &[])?, guest.port(&network)?);
    let (add, subports) = (format!("PUT {}/add_subports", trunk.path()), json!({"sub_ports": [vlan(&foreign, 10)]}));
    refused(&owner, &add, subports.clone(), 403, "update_port");
    refused(&owner, "POST trunks", json!({"trunk": {"port_id": foreign.id()}}), 403, "update_port");
    refused(&guest, &add, subports, 404, trunk.id());
    Ok(())
}
