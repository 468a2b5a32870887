//! The `log` extension's flows, beside generated rules.

use isospin_ovs::Action;

use super::*;
use crate::plan::{
    firewall::logging::{self, LoggedRules},
    flows::FlowSet,
    log::{Limits, Report, Verdict},
};

fn report(host: u32, verdict: Verdict, direction: Direction) -> Action {
    Report { port: port(host).id, project_id: String::new(), verdict, direction }.action(OfPort(host))
}

/// Of a guest's rules, all are logged for the first guest, and every other one for the second.
fn logged(host: u32, rules: &[Traffic]) -> Vec<Traffic> {
    rules.iter().step_by(host as usize).cloned().collect()
}

impl Bridge {
    async fn log(&mut self, guests: &[(Mode, Vec<Traffic>); 2]) {
        for host in [1, 2] {
            self.flows.set(Owner::Log(port(host).id), FlowSet::default());
        }
        let (mut shared, conjunctions) = (Vec::from_iter(self.flows.flows()), conjunctions());
        logging::tap_drops(&mut shared);
        self.flows.set(Owner::Bridge, shared.into());
        for (host, (_, rules)) in (1..).zip(guests) {
            let permits = logged(host, rules).iter().map(|traffic| permit(traffic).unwrap()).collect();
            let only = (host == 2).then_some(LoggedRules { permits, conjunctions: &conjunctions });
            let mut flows = logging::accepted(OfPort(host), only, |way| report(host, Verdict::Accept, way));
            flows.extend(logging::dropped(OfPort(host), |way| report(host, Verdict::Drop, way)));
            let meters = Limits { per_second: 100, burst: 25 }.meters(OfPort(host), 100);
            self.flows.set(Owner::Log(port(host).id), FlowSet { flows, meters });
        }
        self.switch.commit(&self.flows.take_changes()).await.unwrap();
    }
}

#[tokio::test]
async fn logging_reports_each_verdict_once_and_changes_none() {
    let (mut bridge, mut counts) = (Bridge::start().await, [0; 2]);
    for seed in 0..15 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let guests = guests(random);
        bridge.filter(&guests).await;
        bridge.log(&guests).await;
        for _ in 0..60 {
            let (packet, state) = (opening(random), pick(random, &["trk,new", "trk,new", "trk,est"]));
            let (mut expected, mut passes) = (Vec::new(), true);
            for (host, direction) in [(packet.from, Direction::Egress), (packet.to, Direction::Ingress)] {
                let Some((mode, rules)) = guests.get(host as usize - 1).filter(|_| passes) else { continue };
                passes = packet.allowed(rules, direction);
                let is_first = state == "trk,new" || *mode == Mode::Stateless;
                if !passes || (is_first && packet.allowed(&logged(host, rules), direction)) {
                    expected.push(
                        report(host, if passes { Verdict::Accept } else { Verdict::Drop }, direction).to_string(),
                    );
                    counts[usize::from(passes)] += 1;
                }
            }
            let trace = bridge.trace(&packet.text(false), state).await;
            let reports = Vec::from_iter(trace.lines().map(str::trim).filter(|line| line.starts_with("controller(")));
            assert_eq!(reports, expected, "seed {seed}: {trace}");
            assert_eq!(outputs(&trace), usize::from(passes), "seed {seed}: {trace}");
        }
    }
    assert!(counts.iter().all(|&count| count > 150), "too few drops or passes to tell: {counts:?}");
}
