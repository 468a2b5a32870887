//! What became of the probes, judged against the [`Policy`].

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use crate::{
    journal::Journal,
    lock,
    policy::{DHCP, Id, OPEN, Path, Policy},
    report::{Check, Outage},
};

/// A watched path is out once this many probes in a row, 50 ms apart, have gone by without an answer.
const MISSES: u32 = 4;
/// How many awaited paths a guest tries again at each tick.
const RETRIES_IN_A_TICK: usize = 2;

pub(crate) struct Traffic {
    journal: Arc<Journal>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    policy: Policy,
    watched: BTreeMap<Path, Watch>,
    /// Allowed paths that have yet to answer, each with who must answer a probe sent after when.
    awaited: BTreeMap<Path, (Id, f64)>,
    /// How many rounds of its paths each guest has begun.
    rounds: BTreeMap<Id, u64>,
    /// The last arrival that only a revoked grant explains.
    stale: Option<(f64, Path, Id)>,
    leaks: BTreeSet<(Path, Id)>,
    /// While probes are counted: when each watched path sent those that have no answer.
    unanswered: Option<BTreeMap<Path, Vec<f64>>>,
}

struct Watch {
    name: String,
    last_answer: Option<f64>,
    misses: u32,
}

impl Traffic {
    pub(crate) fn new(journal: Arc<Journal>) -> Self {
        Self { journal, state: Mutex::default() }
    }

    pub(crate) fn now(&self) -> f64 {
        self.journal.now()
    }

    pub(crate) fn policy<T>(&self, work: impl FnOnce(&mut Policy) -> T) -> T {
        work(&mut lock(&self.state).policy)
    }

    /// Records the outages of these paths, which the workload leaves alone. Each is watched from its first answer.
    pub(crate) fn watch(&self, paths: Vec<(String, Path)>) {
        self.journal.record(|report| report.paths = paths.iter().map(|(name, _)| name.clone()).collect());
        let watches = paths.into_iter().map(|(name, path)| (path, Watch { name, last_answer: None, misses: 0 }));
        lock(&self.state).watched = watches.collect();
    }

    /// Records the outages that are still going on, and watches no more. Returns what was watched.
    pub(crate) fn stop_watching(&self) -> Vec<(String, Path)> {
        let mut watched = std::mem::take(&mut lock(&self.state).watched);
        for watch in watched.values_mut() {
            self.end_outage(watch);
        }
        watched.into_iter().map(|(path, watch)| (watch.name, path)).collect()
    }

    fn end_outage(&self, watch: &mut Watch) {
        let now = self.now();
        if let Some(start) = watch.last_answer.filter(|_| watch.misses > MISSES) {
            let outage = Outage { path: watch.name.clone(), start, end: now };
            self.journal.record(|report| report.outages.push(outage));
        }
        (watch.last_answer, watch.misses) = (Some(now), 0);
    }

    pub(crate) fn begin_round(&self, id: Id) -> Vec<Path> {
        let mut state = lock(&self.state);
        *state.rounds.entry(id).or_default() += 1;
        // An allowed path proves more than a pass does only by arriving at the wrong guest, and one port shows that.
        let mut paths = state.policy.paths(id);
        paths.retain(|&path| path.port == OPEN || state.policy.receiver(path).is_none());
        paths
    }

    /// What a guest sends at this tick, besides the next of its round.
    pub(crate) fn urgent(&self, id: Id) -> Vec<Path> {
        let mut state = lock(&self.state);
        let awaited = state.awaited.keys().filter(|path| path.from == id).copied();
        let mut paths = fastrand::choose_multiple(awaited, RETRIES_IN_A_TICK);
        for (path, watch) in state.watched.iter_mut().filter(|(path, _)| path.from == id) {
            watch.misses += 1;
            paths.push(*path);
        }
        paths
    }

    /// From now until [`Self::take_losses`]. DHCP is left out, since dnsmasq may pass over a request.
    pub(crate) fn count_probes(&self) {
        let mut state = lock(&self.state);
        let paths = state.watched.keys().filter(|path| path.port != DHCP);
        state.unanswered = Some(paths.map(|&path| (path, Vec::new())).collect());
    }

    /// The probes from before `end` that have had no answer, in words for each path.
    pub(crate) fn take_losses(&self, end: f64) -> Vec<String> {
        let (mut state, mut losses) = (lock(&self.state), Vec::new());
        for (path, mut lost) in state.unanswered.take().unwrap_or_default() {
            lost.retain(|&sent| sent < end);
            if let Some((first, last)) = lost.first().zip(lost.last()) {
                let (name, count) = (&state.watched[&path].name, lost.len());
                losses.push(format!("{name} lost {count} probes between {first:.2} and {last:.2} s"));
            }
        }
        losses
    }

    /// Gives the time that the probe is to carry.
    pub(crate) fn sending(&self, path: Path) -> f64 {
        let now = self.now();
        if let Some(unanswered) = lock(&self.state).unanswered.as_mut().and_then(|all| all.get_mut(&path)) {
            unanswered.push(now);
        }
        now
    }

    pub(crate) fn arrived(&self, path: Path, receiver: Id) {
        let mut state = lock(&self.state);
        self.journal.record(|report| report.arrivals += 1);
        // A guest that has just taken the shared address may still have a probe for it to send.
        if path.from == receiver || state.policy.allows(path, receiver) {
            return;
        }
        if state.policy.tolerates(path, receiver) {
            state.stale = Some((self.now(), path, receiver));
        } else if state.leaks.insert((path, receiver)) {
            let (path, receiver) = (state.policy.describe(path), state.policy.name(receiver));
            self.journal.violation(Check::Forbidden, format!("a packet from {path} reached {receiver}"));
        }
    }

    pub(crate) fn answered(&self, path: Path, answerer: Id, sent: f64) {
        let mut state = lock(&self.state);
        if state.awaited.get(&path).is_some_and(|&(receiver, since)| receiver == answerer && sent >= since) {
            state.awaited.remove(&path);
        }
        if let Some(unanswered) = state.unanswered.as_mut().and_then(|all| all.get_mut(&path)) {
            unanswered.retain(|&other| other != sent);
        }
        if let Some(watch) = state.watched.get_mut(&path) {
            self.end_outage(watch);
        }
    }

    /// Begins a pass, in which every allowed path must answer anew and every other must be tried.
    pub(crate) fn begin_pass(&self) -> f64 {
        let (mut state, now) = (lock(&self.state), self.now());
        let policy = &state.policy;
        let paths = policy.living().flat_map(|id| policy.paths(id));
        state.awaited = paths.filter_map(|path| Some((path, (policy.receiver(path)?, now)))).collect();
        state.rounds.clear();
        state.stale = None;
        now
    }

    pub(crate) fn unanswered(&self) -> Vec<String> {
        let state = lock(&self.state);
        let describe = |(&path, &(id, _))| format!("{} ({})", state.policy.describe(path), state.policy.name(id));
        state.awaited.iter().map(describe).collect()
    }

    /// Whether each guest has been through a whole round since the pass began.
    pub(crate) fn has_tried_everything(&self) -> bool {
        let state = lock(&self.state);
        state.policy.living().all(|id| state.rounds.get(&id).is_some_and(|&rounds| rounds >= 2))
    }

    /// The last packet of this pass that passed on a revoked grant, and when.
    pub(crate) fn stale(&self) -> Option<(f64, String)> {
        let state = lock(&self.state);
        let (at, path, id) = state.stale?;
        Some((at, format!("packets from {} still reach {}", state.policy.describe(path), state.policy.name(id))))
    }
}

#[test]
fn a_single_unanswered_probe_is_a_loss_and_a_late_answer_is_none() {
    let traffic = Traffic::new(Arc::new(Journal::new(crate::Report::default())));
    let path = Path { from: 1, to: [192, 0, 2, 1].into(), port: OPEN };
    traffic.watch(vec![("twin".into(), path), ("DHCP".into(), Path::dhcp(1))]);
    traffic.sending(path);
    traffic.count_probes();
    let [late, lost, prompt, too_new] = [(); 4].map(|()| traffic.sending(path));
    traffic.sending(Path::dhcp(1));
    for sent in [prompt, prompt, late] {
        traffic.answered(path, 2, sent);
    }
    assert_eq!(traffic.take_losses(too_new), [format!("twin lost 1 probes between {lost:.2} and {lost:.2} s")]);
}
