//! Holds a host's lines to its rate. Projects take turns, and within a project each port's two verdicts do.

use std::{collections::VecDeque, time::Duration};

use hashlink::LinkedHashMap;
use isospin_model::PortId;

use super::report::{Limits, Report, Verdict};

type Queues<T> = LinkedHashMap<(PortId, Verdict), VecDeque<(Report, T)>>;

pub(crate) struct Limiter<T> {
    per_second: f64,
    /// The most lines that may be written at once, and the most that wait in one queue.
    burst: usize,
    credit: f64,
    /// In the order of their turns. Nothing in it is empty.
    projects: LinkedHashMap<String, Queues<T>>,
}

impl<T> Limiter<T> {
    /// Lines are taken every `period`, which must not lower the rate when the burst is small.
    pub(crate) fn new(limits: Limits, period: Duration) -> Self {
        let per_second = f64::from(limits.per_second);
        let burst = f64::from(limits.burst).max(2.0 * per_second * period.as_secs_f64());
        Self { per_second, burst: burst as usize, credit: burst, projects: LinkedHashMap::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.projects.is_empty()
    }

    /// Says whether its queue had room.
    pub(crate) fn push(&mut self, report: Report, packet: T) -> bool {
        let queue = in_place(in_place(&mut self.projects, &report.project_id), &(report.port, report.verdict));
        let has_room = queue.len() < self.burst;
        if has_room {
            queue.push_back((report, packet));
        }
        has_room
    }

    /// What may be written, `elapsed` after the last call.
    pub(crate) fn take(&mut self, elapsed: Duration) -> Vec<(Report, T)> {
        self.credit = (self.credit + self.per_second * elapsed.as_secs_f64()).min(self.burst as f64);
        let mut taken = Vec::new();
        while self.credit >= 1.0
            && let Some((project, mut queues)) = self.projects.pop_front()
            && let Some((source, mut queue)) = queues.pop_front()
        {
            self.credit -= 1.0;
            taken.extend(queue.pop_front());
            if !queue.is_empty() {
                queues.insert(source, queue);
            }
            if !queues.is_empty() {
                self.projects.insert(project, queues);
            }
        }
        taken
    }
}

/// The map's own `entry` would send an existing one to the back of the line.
fn in_place<'a, K: Clone + Eq + std::hash::Hash, V: Default>(map: &'a mut LinkedHashMap<K, V>, key: &K) -> &'a mut V {
    if !map.contains_key(key) {
        map.insert(key.clone(), V::default());
    }
    &mut map[key]
}
