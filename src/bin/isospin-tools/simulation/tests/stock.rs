//! Under a stock server, whose list of a large group's members never arrives.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use isospin_oslo::messaging::{Reply, Request};
use serde_json::value::to_raw_value;
use tokio::{sync::mpsc::UnboundedReceiver, task::spawn_local, time::sleep};

use crate::simulation::{
    broker::{Call, FaultyBroker},
    clock::simulate,
    cloud::Cloud,
    host::{self, Host, tap},
    objects::{self, Number, Port, Rule, Traffic, VLAN_NETWORK},
    oracle::{HERE, Oracle},
};
use isospin::msgs::{
    Method,
    agent::{AgentStatus, ReportState},
    resources::ResourceType,
};

const LARGE: Number = 1;

async fn serve(mut queue: UnboundedReceiver<Call>, cloud: Rc<RefCell<Cloud>>, is_large: Rc<Cell<bool>>) {
    while let Some(call) = queue.recv().await {
        let request = Request::decode(&call.body).unwrap();
        if let Some(caller) = request.reply_to.as_ref().filter(|_| request.method == ReportState::NAME) {
            let outcome = Ok(to_raw_value(&AgentStatus::Alive).ok());
            let reply = Reply { msg_id: caller.msg_id.clone(), outcome, ending: true };
            cloud.borrow().broker.reply(&caller.queue, reply.encode());
        } else if !(is_large.get() && request.args.get().contains("security_group_ids")) {
            cloud.borrow_mut().answer(&request);
        }
    }
}

fn port(host: Number, group: Number) -> Option<Port> {
    let groups = Some([group].into());
    Some(Port { network: VLAN_NETWORK, host, enabled: true, groups, address: 0, active: host != HERE, revision: 0 })
}

/// The flag makes every group too large to list.
fn start() -> (FaultyBroker, Rc<RefCell<Cloud>>, Rc<Cell<bool>>, Host) {
    let (broker, queue) = FaultyBroker::new(false);
    let (cloud, is_large) = (Rc::new(RefCell::new(Cloud::new(&broker))), Rc::new(Cell::new(false)));
    spawn_local(serve(queue, cloud.clone(), is_large.clone()));
    let host = Host::new(host::settings(HERE, "").unwrap());
    cloud.borrow_mut().endpoints.insert(2, [198, 18, 1, 2].into());
    (broker, cloud, is_large, host)
}

fn boot(cloud: &RefCell<Cloud>, host: &Host, number: Number) {
    cloud.borrow_mut().set_port(number, port(HERE, 0));
    host.switch.set_device(&tap(number), true);
    host.plug([number]);
}

fn misdeliveries(cloud: &RefCell<Cloud>, host: &Host, plugged: &[Number]) -> usize {
    let oracle = Oracle::at_rest(&cloud.borrow(), plugged.iter().copied());
    oracle.probes().into_iter().filter_map(|probe| oracle.judge(&host.switch, probe)).count()
}

#[test]
fn a_rule_is_revoked_while_another_waits_for_its_group() {
    simulate(0, async || {
        let (broker, cloud, is_large, mut host) = start();
        let ssh = |from_group| Rule { group: 0, allows: Traffic::Ingress { tcp_port: 22, from_group } };
        cloud.borrow_mut().add_rule(1, ssh(None));
        cloud.borrow_mut().set_port(2, port(2, 2));
        boot(&cloud, &host, 1);
        host.start_agent(&broker).unwrap();
        sleep(Duration::from_secs(5)).await;

        is_large.set(true);
        cloud.borrow_mut().add_rule(2, ssh(Some(LARGE)));
        sleep(Duration::from_millis(100)).await;
        cloud.borrow_mut().delete_rule(1);
        sleep(Duration::from_millis(100)).await;
        assert_ne!(misdeliveries(&cloud, &host, &[1]), 0, "the port keeps its flows for a moment");
        sleep(Duration::from_secs(3)).await;
        assert_eq!(misdeliveries(&cloud, &host, &[1]), 0);
    });
}

#[test]
fn a_group_that_cannot_be_listed_holds_up_no_port_and_admits_no_former_member() {
    simulate(0, async || {
        let (broker, cloud, is_large, mut host) = start();
        let boot = |host: &Host, number| boot(&cloud, host, number);
        let misdeliveries = |host: &Host, plugged: &[Number]| misdeliveries(&cloud, host, plugged);
        let allows = Traffic::Ingress { tcp_port: 22, from_group: Some(LARGE) };
        cloud.borrow_mut().add_rule(1, Rule { group: 0, allows });
        for member in [2, 3, 6] {
            cloud.borrow_mut().set_port(member, port(2, LARGE));
        }
        boot(&host, 1);
        host.start_agent(&broker).unwrap();
        sleep(Duration::from_secs(5)).await;

        host.end_agent(&broker, true).await;
        is_large.set(true);
        cloud.borrow_mut().edit_port(3, |port| port.groups = Some([2].into()));
        boot(&host, 4);
        host.start_agent(&broker).unwrap();
        sleep(Duration::from_secs(10)).await;
        assert!(cloud.borrow().ports[&4].active && misdeliveries(&host, &[1, 4]) == 0);
        let unwell = Vec::from_iter(host.observer.unwell().iter().map(|actor| format!("{:?}", actor.waiting_for)));
        let group = objects::id(ResourceType::SecurityGroup, LARGE).to_string();
        assert!(unwell.len() == 1 && unwell[0].contains(&group), "{unwell:?}");

        // With no copy on disk, the members are found by the addresses on the switch.
        host.end_agent(&broker, true).await;
        host.disk.files().clear();
        cloud.borrow_mut().edit_port(6, |port| port.groups = Some([2].into()));
        boot(&host, 5);
        host.start_agent(&broker).unwrap();
        sleep(Duration::from_secs(120)).await;
        assert!(cloud.borrow().ports[&5].active);
        assert_eq!(misdeliveries(&host, &[1, 4, 5]), 0);

        is_large.set(false);
        sleep(Duration::from_secs(300)).await;
        assert!(misdeliveries(&host, &[1, 4, 5]) == 0 && host.observer.unwell().is_empty());
    });
}
