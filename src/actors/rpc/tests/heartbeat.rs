//! When an agent reports and pulls, on a paused clock.

use std::{cell::Cell, collections::BTreeMap};

use tokio::sync::watch;

use super::*;
use crate::{
    actors::rpc::{Heartbeat, tree},
    msgs::{
        agent::{AgentState, AgentStatus, ReportAnswer, ReportState},
        topics,
    },
};

struct Rig {
    state: watch::Sender<Option<AgentState>>,
    heartbeat: Heartbeat,
    agent: Observer,
    answer: Rc<Cell<Option<AgentStatus>>>,
    reports: Rc<RefCell<Vec<AgentState>>>,
    _roots: [Root; 2],
}

impl Rig {
    fn start() -> Self {
        tokio::time::pause();
        let cloud = Cloud::new("memory://", "");
        let (answer, reports) = (Rc::new(Cell::new(Some(AgentStatus::Alive))), Rc::<RefCell<Vec<_>>>::default());
        let (answering, noting) = (answer.clone(), reports.clone());
        let server = Endpoint::new(topics::REPORTS).on(move |report: ReportState| {
            noting.borrow_mut().push(report.agent_state.agent_state);
            std::future::ready(Ok(answering
                .get()
                .inspect(|_| answering.set(Some(AgentStatus::Alive)))
                .map(ReportAnswer::Stock)))
        });
        let (state, bus, agent) = (watch::Sender::new(None), cloud.transport.agent_bus("ovs"), Observer::new());
        let heartbeat = Heartbeat::new(&bus, &cloud.settings, state.subscribe());
        let roots = [
            tree(&cloud.transport.server_bus(), [server]).start(&Observer::new()),
            heartbeat.tree([Endpoint::new("casts").on(async |_: Echo| panic!("as asked"))]).start(&agent),
        ];
        Self { state, heartbeat, agent, answer, reports, _roots: roots }
    }

    fn can_work(&self, can: bool) {
        self.state
            .send_replace(can.then(|| AgentState { resource_versions: Some(BTreeMap::new()), ..Default::default() }));
    }

    /// The start flags of the reports made in that time, and the pulls so far.
    async fn after(&self, seconds: u64) -> (Vec<bool>, u64) {
        sleep(Duration::from_secs(seconds)).await;
        let reports = self.reports.take();
        assert!(reports.iter().all(|report| report.start_flag == report.resource_versions.is_some()));
        (reports.iter().map(|report| report.start_flag).collect(), *self.heartbeat.pulls().borrow())
    }
}

#[test]
fn reports_stop_while_the_role_cannot_work() {
    run(async {
        let rig = Rig::start();
        assert_eq!(rig.after(100).await, (vec![], 0));
        rig.can_work(true);
        assert_eq!(rig.after(70).await, (vec![true, false, false], 1));
        rig.can_work(false);
        assert_eq!(rig.after(100).await, (vec![], 1));
        rig.can_work(true);
        assert_eq!(rig.after(1).await, (vec![false], 1));
    });
}

#[test]
fn everything_is_pulled_whenever_something_may_have_been_missed() {
    run(async {
        let rig = Rig::start();
        rig.can_work(true);
        assert_eq!(rig.after(1).await.1, 1);
        rig.agent.restart("/connection").unwrap();
        assert_eq!(rig.after(1).await, (vec![false], 2));
        rig.agent.restart("/consumers/casts").unwrap();
        assert_eq!(rig.after(1).await, (vec![false], 3));
        rig.answer.set(Some(AgentStatus::Revived));
        assert_eq!(rig.after(30).await, (vec![false], 4));
        rig.answer.set(Some(AgentStatus::New));
        assert_eq!(rig.after(30).await, (vec![false, true], 5));
        assert_eq!(rig.after(300).await.1, 6);
        rig.heartbeat.bus().cast(&Target::any("casts"), &echo("lost to a panic")).await.unwrap();
        assert_eq!(rig.after(1).await.1, 7);
    });
}

#[test]
fn an_ignored_report_is_repeated_and_explained() {
    run(async {
        let rig = Rig::start();
        rig.answer.set(None);
        rig.can_work(true);
        assert_eq!(rig.after(10).await.1, 0);
        assert!(rig.heartbeat.trouble().unwrap().contains("compare the clocks"));
        rig.answer.set(Some(AgentStatus::New));
        assert_eq!((rig.after(6).await, rig.heartbeat.trouble()), ((vec![true], 1), None));
    });
}
