//! L2 agents' calls about the devices on their switch.

use std::{collections::BTreeMap, time::Duration};

use isospin_model::{Mac, PortId};
use serde_json::{Value, json};

use super::{drivers, ports, tunnels};
use crate::{
    api::Result,
    msgs::l2::{
        Device, DeviceDown, DeviceListOutcome, DevicesDetails, GetDeviceDetails, GetDevicesDetailsList,
        GetDevicesDetailsListAndFailedDevices, UpdateDeviceDown, UpdateDeviceList, UpdateDeviceUp,
    },
    server::{
        framework::{Context, rpc::Topic},
        records::{Agent, Network, Port, PortStatus},
    },
};

/// How long a stock agent that has started may take to report the ports that it found.
const STOCK_START: Duration = Duration::from_secs(180);

pub(super) fn add_methods(topic: Topic) -> Topic {
    topic
        .write_list(update_device_list)
        .write(update_device_up)
        .write(update_device_down)
        .write(get_device_details)
        .write(get_devices_details_list)
        .write(get_devices_details_list_and_failed_devices)
        .write_unstored(tunnels::tunnel_sync, tunnels::list)
}

/// The port that a device's name stands for: its id, its MAC, or `tap` and the start of its id.
pub(crate) fn port_id(cx: &Context, device: &str) -> Result<Option<PortId>> {
    if let Ok(id) = device.parse() {
        return Ok(Some(id));
    }
    let mut ids = match (device.strip_prefix("tap"), device.parse::<Mac>()) {
        (Some(start), _) => {
            cx.scan::<Port>(start, 2)?.iter().map(|it| it.id.to_string()).filter(|id| id.starts_with(start)).collect()
        }
        (None, Ok(mac)) => cx.find_ids(Port::BY_MAC_ADDRESS, [mac])?,
        (None, Err(_)) => Vec::new(),
    };
    Ok(ids.pop().filter(|_| ids.is_empty()).and_then(|id| id.parse().ok()))
}

/// Ports of different networks may share a MAC, so a virtual function is told by its slot and host too.
fn port_of(cx: &Context, device: &Device, host: Option<&str>) -> Result<Option<PortId>> {
    let Device::Function(mac, Some(slot)) = device else { return port_id(cx, device.name()) };
    let Ok(mac) = mac.parse::<Mac>() else { return Ok(None) };
    let has_slot = |port: &Port| {
        let mut here = port.bindings.iter().filter(|it| host.is_none_or(|host| it.host == host));
        here.any(|it| it.profile.get("pci_slot").is_some_and(|own| own == slot))
    };
    Ok(cx.find(Port::BY_MAC_ADDRESS, mac)?.into_iter().find(has_slot).map(|port| port.id))
}

fn update_device_list(cx: &Context, call: &UpdateDeviceList) -> Result<DeviceListOutcome> {
    let host = call.host.as_deref();
    let mut reports = BTreeMap::<PortId, (bool, Vec<&Device>)>::new();
    let (ups, downs) = (call.devices_up.iter().map(|it| (it, true)), call.devices_down.iter().map(|it| (it, false)));
    for (device, is_up) in ups.chain(downs) {
        if let Some(id) = port_of(cx, device, host)? {
            let report = reports.entry(id).or_default();
            report.0 = is_up;
            report.1.push(device);
        }
    }
    cx.lock_many::<Port>(reports.keys())?;
    let (mut wired, mut existing) = (Vec::new(), Vec::new());
    for (id, (is_up, devices)) in reports {
        let Some(port) = (if is_up { ports::device_up } else { ports::device_down })(cx, id, host)? else { continue };
        existing.extend(devices);
        wired.push(port);
    }
    if call.refresh_tunnels {
        drivers::refresh_tunnels(cx, &wired, host)?;
    } else if is_from_starting_stock_agent(cx, call)? {
        let mut found = Vec::new();
        for port in wired {
            found.extend(cx.original::<Port>(port.id)?.filter(|before| *before == port));
        }
        drivers::refresh_tunnels(cx, &found, host)?;
    }
    existing.sort_unstable();
    let outcome = |device: &Device| DeviceDown {
        device: device.name().to_owned(),
        exists: existing.binary_search(&device).is_ok(),
    };
    Ok(DeviceListOutcome {
        devices_up: call.devices_up.clone(),
        devices_down: call.devices_down.iter().map(outcome).collect(),
        ..DeviceListOutcome::default()
    })
}

/// It asks for the forwarding tables only in its very first pass. If that pass fails it never gets them, and cuts its
/// ports off when it removes the flows of the agent before it.
fn is_from_starting_stock_agent(cx: &Context, call: &UpdateDeviceList) -> Result<bool> {
    let Some(host) = call.host.as_deref().filter(|_| call.is_from_stock_agent()) else { return Ok(false) };
    Ok(Agent::switch_on(cx, host)?.is_some_and(|agent| cx.now < agent.started_at + STOCK_START))
}

fn list_of_none(host: &Option<String>) -> UpdateDeviceList {
    let host = host.clone();
    UpdateDeviceList { devices_up: Vec::new(), devices_down: Vec::new(), agent_id: None, host, refresh_tunnels: false }
}

fn update_device_up(cx: &Context, call: &UpdateDeviceUp) -> Result<()> {
    let (devices_up, refresh_tunnels) = (vec![call.device.clone()], call.refresh_tunnels);
    update_device_list(cx, &UpdateDeviceList { devices_up, refresh_tunnels, ..list_of_none(&call.host) }).map(drop)
}

fn update_device_down(cx: &Context, call: &UpdateDeviceDown) -> Result<DeviceDown> {
    let list = UpdateDeviceList { devices_down: vec![call.device.clone()], ..list_of_none(&call.host) };
    Ok(update_device_list(cx, &list)?.devices_down.remove(0))
}

fn get_device_details(cx: &Context, call: &GetDeviceDetails) -> Result<Value> {
    details(cx, &call.device, call.host.as_deref())
}

fn get_devices_details_list(cx: &Context, call: &GetDevicesDetailsList) -> Result<Vec<Value>> {
    call.devices.iter().map(|device| details(cx, device, call.host.as_deref())).collect()
}

fn get_devices_details_list_and_failed_devices(
    cx: &Context,
    call: &GetDevicesDetailsListAndFailedDevices,
) -> Result<DevicesDetails> {
    let devices = call.devices.iter().map(|device| details(cx, device, call.host.as_deref()));
    Ok(DevicesDetails { devices: devices.collect::<Result<_>>()?, failed_devices: Vec::new() })
}

/// What an agent without a cache needs to wire a port. Asking means that it is about to, so the port goes to BUILD.
fn details(cx: &Context, device: &Device, host: Option<&str>) -> Result<Value> {
    let is_here = |port: &Port| host.is_none_or(|host| host == port.binding().host);
    let build = |port: &mut Port| {
        if is_here(port) && port.binding().level.is_some() {
            match port.admin_state_up {
                true => port.status = PortStatus::Build,
                false => port.await_wiring(),
            }
        }
        Ok(())
    };
    let port = port_of(cx, device, host)?.map_or(Ok(None), |id| ports::edit_port(cx, id, build))?;
    let device = device.name();
    let Some((port, segment)) = port.as_ref().and_then(|port| Some((port, port.segment_on(host.unwrap_or_default())?)))
    else {
        return Ok(json!({"device": device}));
    };
    if !is_here(port) && port.device_owner.starts_with("compute:") {
        return Ok(json!({"device": device, "no_active_binding": true}));
    }
    let network = cx.get::<Network>(port.network_id)?;
    Ok(json!({
        "device": device,
        "port_id": port.id,
        "network_id": port.network_id,
        "mac_address": port.mac_address,
        "admin_state_up": port.admin_state_up,
        "network_type": segment.network_type(),
        "segmentation_id": segment.segmentation_id(),
        "physical_network": segment.physical_network(),
        "mtu": network.as_ref().map(|network| network.mtu),
        "fixed_ips": port.fixed_ips,
        "device_owner": port.device_owner,
        "allowed_address_pairs": port.allowed_address_pairs,
        "port_security_enabled": port.port_security_enabled,
        "qos_policy_id": port.qos_policy_id,
        "qos_network_policy_id": network.and_then(|network| network.qos_policy_id),
        "profile": port.binding().profile,
        "propagate_uplink_status": false,
    }))
}
