//! Decides which project's request runs next. It reads no clock.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

/// A project counts as active for this long after its last request.
const ACTIVE_FOR: Duration = Duration::from_secs(10);
/// A project is heavy if its transactions take longer than this, and `HEAVY_RATIO` times as long as another's.
const HEAVY_FROM: Duration = Duration::from_millis(20);
const HEAVY_RATIO: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// `running` is the sum of the projects', and at most `slots`.
pub(super) struct Turns<W> {
    slots: usize,
    running: usize,
    /// How many turns have been given.
    given: u64,
    /// The active ones.
    projects: BTreeMap<String, Project<W>>,
}

struct Project<W> {
    waiting: VecDeque<W>,
    running: usize,
    /// The number of its last turn.
    last_turn: u64,
    last_active: Instant,
    /// A moving average of how long its turns last.
    usual: Duration,
    paused_until: Instant,
    is_service: bool,
}

impl<W> Turns<W> {
    pub(super) fn new(slots: usize) -> Self {
        Self { slots, running: 0, given: 0, projects: BTreeMap::new() }
    }

    pub(super) fn ask(&mut self, project: &str, waiter: W, now: Instant) {
        let new = || Project {
            waiting: VecDeque::new(),
            running: 0,
            last_turn: 0,
            last_active: now,
            usual: Duration::ZERO,
            paused_until: now,
            is_service: false,
        };
        self.projects.entry(project.to_owned()).or_insert_with(new).waiting.push_back(waiter);
    }

    /// A service such as Nova acts for every project, so it is never held back as heavy.
    pub(super) fn mark_as_service(&mut self, project: &str) {
        if let Some(project) = self.projects.get_mut(project) {
            project.is_service = true;
        }
    }

    /// Gives a turn, if one is due: to the project that runs the fewest, and of those to the one served longest ago.
    pub(super) fn next(&mut self, now: Instant, has_left: impl Fn(&W) -> bool) -> Option<(String, W)> {
        self.projects.retain(|_, project| {
            while project.waiting.pop_front_if(|waiter| has_left(waiter)).is_some() {}
            project.running > 0 || !project.waiting.is_empty() || now < project.last_active + ACTIVE_FOR
        });
        if self.running == self.slots {
            return None;
        }
        let lightest = self.lightest();
        let due = self.projects.iter().filter(|(_, project)| {
            !project.waiting.is_empty()
                && project.running < self.share(project, lightest)
                && project.paused_until <= now
        });
        let name = due.min_by_key(|(_, project)| (project.running, project.last_turn))?.0.clone();
        let project = self.projects.get_mut(&name)?;
        self.running += 1;
        self.given += 1;
        project.running += 1;
        project.last_turn = self.given;
        Some((name, project.waiting.pop_front()?))
    }

    /// Ends a turn. Answers with how long the project must now pause, after which a turn may be due.
    ///
    /// A transaction cannot be interrupted. With one slot, strict turns would put a heavy project's before each of
    /// another's, so the heavy one leaves the slot free for two thirds of the time.
    pub(super) fn finish(&mut self, name: &str, took: Duration, now: Instant) -> Option<Duration> {
        let project = self.projects.get_mut(name)?;
        self.running -= 1;
        project.running -= 1;
        project.last_active = now;
        project.usual = if project.usual.is_zero() { took } else { (3 * project.usual + took) / 4 };
        let usual = project.usual;
        if self.slots > 1 || project.is_service || !is_heavy(usual.min(took), self.lightest()) {
            return None;
        }
        let pause = (2 * took).min(LONGEST_PAUSE);
        self.projects.get_mut(name)?.paused_until = now + pause;
        Some(pause)
    }

    /// How many a project may run at once. Even alone it leaves a slot for the next to come.
    fn share(&self, project: &Project<W>, lightest: Duration) -> usize {
        let share = match self.projects.len() {
            1 => self.slots - 1,
            _ if !project.is_service && is_heavy(project.usual, lightest) => self.slots / 6,
            _ => self.slots / 2,
        };
        share.max(1)
    }

    fn lightest(&self) -> Duration {
        self.projects.values().map(|project| project.usual).min().unwrap_or_default()
    }
}

fn is_heavy(usual: Duration, lightest: Duration) -> bool {
    usual > HEAVY_FROM.max(HEAVY_RATIO * lightest)
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUICK: Duration = Duration::from_millis(2);
    const SLOW: Duration = Duration::from_secs(1);

    fn asked(slots: usize, project: &str, now: Instant) -> Turns<()> {
        let mut turns = Turns::new(slots);
        for _ in 0..20 {
            turns.ask(project, (), now);
        }
        turns
    }

    fn given(turns: &mut Turns<()>, now: Instant) -> Vec<String> {
        std::iter::from_fn(|| turns.next(now, |()| false)).map(|(project, ())| project).collect()
    }

    #[test]
    fn a_heavy_project_has_nearly_all_slots_alone_and_one_beside_a_light_one() {
        let now = Instant::now();
        let mut turns = asked(6, "heavy", now);
        assert_eq!(given(&mut turns, now), ["heavy"; 5]);
        turns.ask("light", (), now);
        assert_eq!(given(&mut turns, now), ["light"]);
        turns.finish("light", QUICK, now);
        for _ in 0..5 {
            assert_eq!(turns.finish("heavy", SLOW, now), None);
        }
        assert_eq!(given(&mut turns, now), ["heavy"]);
        assert_eq!(given(&mut turns, now + ACTIVE_FOR), ["heavy"; 4], "it is alone again");
        turns.ask("light", (), now);
        turns.mark_as_service("heavy");
        for _ in 0..5 {
            assert_eq!(turns.finish("heavy", SLOW, now), None);
        }
        assert_eq!(given(&mut turns, now), ["light", "heavy", "heavy", "heavy"]);
    }

    #[test]
    fn projects_take_turns_at_one_slot() {
        let now = Instant::now();
        let mut turns = asked(1, "a", now);
        for project in ["b", "b", "c"] {
            turns.ask(project, (), now);
        }
        for project in ["a", "b", "c", "a", "b", "a", "a"] {
            assert_eq!(given(&mut turns, now), [project]);
            assert_eq!(turns.finish(project, QUICK, now), None);
        }
    }

    #[test]
    fn a_heavy_project_pauses_at_one_slot_only_beside_a_light_one() {
        let now = Instant::now();
        let mut turns = asked(1, "heavy", now);
        assert_eq!(given(&mut turns, now), ["heavy"]);
        assert_eq!(turns.finish("heavy", SLOW, now), None);
        assert_eq!(given(&mut turns, now), ["heavy"]);
        turns.ask("light", (), now);
        assert_eq!(turns.finish("heavy", SLOW, now), Some(2 * SLOW));
        assert_eq!(given(&mut turns, now), ["light"]);
        assert_eq!(turns.finish("light", QUICK, now), None);
        assert!(given(&mut turns, now + SLOW).is_empty());
        assert_eq!(given(&mut turns, now + 2 * SLOW), ["heavy"]);
    }

    #[test]
    fn a_client_that_has_left_gets_no_turn() {
        let now = Instant::now();
        assert_eq!(asked(2, "a", now).next(now, |()| true), None);
    }
}
