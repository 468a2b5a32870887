//! Generated histories in which messages are late, repeated, reordered and lost, against a fresh start.

use proptest::{prelude::*, sample, test_runner::RngSeed};

use super::*;
use crate::msgs::resources::ResourceType;

const PORTS: u8 = 5;

#[derive(Debug, Clone)]
enum Step {
    WritePort { number: u8, host: u8, groups: Vec<u8> },
    AddRule { group: u8, remote: u8 },
    Delete(sample::Index),
    Plug(u8),
    Unplug(u8),
    Ask,
    Answer(sample::Index),
    FailAnswer(sample::Index),
    Push { which: sample::Index, again: bool },
    LosePush(sample::Index),
    PullAll,
}

fn history() -> impl Strategy<Value = Vec<Step>> {
    let which = any::<sample::Index>;
    let step = prop_oneof![
        5 => (0..PORTS, 1..3u8, sample::subsequence(vec![0, 1, 2], 0..=2))
            .prop_map(|(number, host, groups)| Step::WritePort { number, host, groups }),
        2 => (0..3u8, 0..3u8).prop_map(|(group, remote)| Step::AddRule { group, remote }),
        1 => which().prop_map(Step::Delete),
        2 => (0..PORTS).prop_map(Step::Plug),
        1 => (0..PORTS).prop_map(Step::Unplug),
        6 => Just(Step::Ask),
        5 => which().prop_map(Step::Answer),
        1 => which().prop_map(Step::FailAnswer),
        6 => (which(), any::<bool>()).prop_map(|(which, again)| Step::Push { which, again }),
        1 => which().prop_map(Step::LosePush),
        1 => Just(Step::PullAll),
    ];
    prop::collection::vec(step, 0..150)
}

type Push = Result<Item, Id>;

/// What a reader that looks only when told would believe.
#[derive(Debug, PartialEq)]
enum View {
    Port(Lookup<HostPort>),
    Group(Lookup<Group>),
    Members(Lookup<BTreeMap<PortId, Vec<Address>>>),
}

fn view(host: &HostState, key: Key) -> Option<View> {
    match key {
        Key::Port(id) => Some(View::Port(host.port(id))),
        Key::SecurityGroup(id) => Some(View::Group(host.security_group(id))),
        Key::Members(id) => Some(View::Members(host.members(id))),
        _ => None,
    }
}

fn views(host: &HostState) -> BTreeMap<Key, View> {
    let groups = (0..3).map(group_id).flat_map(|group| [Key::SecurityGroup(group), Key::Members(group)]);
    let keys = (0..PORTS).map(port_id).map(Key::Port).chain(groups);
    keys.filter_map(|key| Some((key, view(host, key)?))).collect()
}

struct World {
    server: Server,
    host: HostState,
    clock: u32,
    pushes: Vec<Push>,
    answers: Vec<(PullRequest, Vec<Received>)>,
    deleted: BTreeSet<Id>,
    deletions_heard: BTreeSet<Id>,
}

impl World {
    fn after(history: Vec<Step>) -> Self {
        let (server, host) = (Server::with([]), host());
        let (deleted, deletions_heard) = Default::default();
        let mut world = Self { server, host, clock: 0, pushes: vec![], answers: vec![], deleted, deletions_heard };
        for step in history {
            world.checked(step);
        }
        world
    }

    fn checked(&mut self, step: Step) {
        let before = views(&self.host);
        self.take(step);
        let told = self.host.take_changes().into_iter();
        let told = BTreeSet::from_iter(told.map(|key| match key {
            Key::Member(group, _) => Key::Members(group),
            Key::Revision(port) => Key::Port(port),
            key => key,
        }));
        for (key, now) in views(&self.host) {
            assert!(now == before[&key] || told.contains(&key), "{key:?} changed in silence");
            if let (View::Port(Lookup::Confirmed(old)), View::Port(Lookup::Confirmed(new))) = (&before[&key], &now) {
                assert!(old.port.revision <= new.port.revision, "{key:?} went back");
            }
        }
        assert_eq!(self.host.restored, 0, "it took the order of messages for a restore");
        assert!(self.deletions_heard.iter().all(|id| !self.host.held.contains_key(id)));
    }

    fn take(&mut self, step: Step) {
        self.clock += 1;
        match step {
            Step::WritePort { number, host, groups } => self.write(port(number, self.clock.into(), host, &groups)),
            Step::AddRule { group, remote } => self.write(rule(self.clock, group, remote)),
            Step::Delete(which) => {
                let kinds = [ResourceType::Port, ResourceType::SecurityGroupRule];
                let mut ids = Vec::from_iter(self.server.0.keys().copied().filter(|id| kinds.contains(&id.0)));
                if let Some(id) = pick(&mut ids, which) {
                    self.server.0.remove(&id);
                    self.deleted.insert(id);
                    self.pushes.push(Err(id));
                }
            }
            Step::Plug(number) => self.host.plug(port_id(number)),
            Step::Unplug(number) => self.host.unplug(port_id(number)),
            Step::Ask => self.answers.extend(self.host.next_pull().map(|pull_request| {
                let answer = self.server.answer(&pull_request);
                (pull_request, answer)
            })),
            Step::Answer(which) => {
                pick(&mut self.answers, which)
                    .into_iter()
                    .for_each(|(pull_request, answer)| deliver(&mut self.host, pull_request, answer));
            }
            Step::FailAnswer(which) => {
                pick(&mut self.answers, which)
                    .into_iter()
                    .for_each(|(pull_request, _)| self.host.pull_failed(pull_request));
            }
            Step::Push { which, again } => {
                if let Some(push) = pick(&mut self.pushes, which) {
                    self.pushes.extend(again.then(|| push.clone()));
                    self.push(push);
                }
            }
            Step::LosePush(which) => drop(pick(&mut self.pushes, which)),
            Step::PullAll => self.host.pull_all(self.clock.into()),
        }
    }

    fn write(&mut self, item: Item) {
        if !self.deleted.contains(&item.id()) {
            self.pushes.push(Ok(item.clone()));
            self.server.0.insert(item.id(), item);
        }
    }

    fn push(&mut self, push: Push) {
        match push {
            Ok(item) => self.host.pushed(item),
            Err(id) => {
                self.deletions_heard.insert(id);
                self.host.deleted(id.0, id.1);
            }
        }
    }

    fn drain(&mut self) {
        for push in std::mem::take(&mut self.pushes).into_iter().rev() {
            self.push(push);
        }
        for (pull_request, answer) in self.answers.drain(..) {
            deliver(&mut self.host, pull_request, answer);
        }
        self.server.serve(&mut self.host);
    }

    /// A fresh start cannot know of ports that are bound here but not plugged, so it is given those that we hold.
    fn assert_like_fresh(&self) {
        let wanted = (0..PORTS).filter(|&number| self.host.wants.contains_key(&Query::port(port_id(number))));
        let fresh = self.server.host_with(wanted);
        let plain = |mut views: BTreeMap<Key, View>| {
            for view in views.values_mut() {
                if let View::Port(Lookup::Confirmed(known)) = view {
                    known.rolled_back = false;
                }
            }
            views
        };
        assert_eq!(plain(views(&self.host)), views(&fresh));
        assert_eq!(self.host.size(), fresh.size());
    }
}

fn pick<T>(items: &mut Vec<T>, which: sample::Index) -> Option<T> {
    (!items.is_empty()).then(|| items.remove(which.index(items.len())))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(37), failure_persistence: None, ..Default::default() })]

    #[test]
    fn f37_any_order_of_messages_converges_with_no_further_pull(mut history in history()) {
        history.retain(|step| !matches!(step, Step::LosePush(_)));
        let mut world = World::after(history);
        world.drain();
        world.assert_like_fresh();
    }

    #[test]
    fn one_pull_makes_up_for_a_restore(before in history(), lost in history(), after in history(), told: bool) {
        let mut world = World::after(before);
        let backup = (world.server.0.clone(), world.deleted.clone(), world.clock);
        for step in lost {
            world.checked(step);
        }
        // With the clock, so that revisions repeat with other contents.
        (world.server.0, world.deleted, world.clock) = backup;
        world.pushes.clear();
        if told {
            world.host.count_restores(1);
            for step in after.into_iter().filter(|step| !matches!(step, Step::LosePush(_))) {
                world.take(step);
            }
        } else {
            for step in after {
                world.take(step);
            }
            world.pushes.clear();
            world.host.pull_all(u64::MAX);
        }
        world.drain();
        world.assert_like_fresh();
    }

    #[test]
    fn f32_one_pull_makes_up_for_any_loss(history in history()) {
        let mut world = World::after(history);
        world.pushes.clear();
        world.host.pull_all(u64::MAX);
        world.drain();
        world.assert_like_fresh();
    }
}
