//! Which waiting request gets the next worker: the oldest whose caller, method and question are within their shares.

use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use hashlink::LruCache;
use isospin_oslo::messaging::Request;

/// A question whose answer took this long is expected to be slow again.
const SLOW: Duration = Duration::from_secs(1);
const REMEMBERED_SLOW: usize = 256;
/// Requests that may be passed over in search of one that is within its shares.
const MOST_WAITING: usize = 1024;
/// Enough of the arguments to tell questions apart.
const COMPARED_BYTES: usize = 4096;

/// What a request counts against.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Share {
    /// A cast has none.
    caller: Option<u64>,
    method: u64,
    /// The method with its arguments. Many agents ask the same, such as the members of one large group.
    question: u64,
}

impl Share {
    pub(super) fn of(request: &Request) -> Self {
        let args = request.args.get().as_bytes();
        Self {
            caller: request.reply_to.as_ref().map(|to| hash(&to.queue)),
            method: hash(&request.method),
            question: hash((&request.method, &args[..args.len().min(COMPARED_BYTES)])),
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// With one worker, requests are handled in order.
pub(super) struct Workers<T> {
    count: usize,
    waiting: VecDeque<(Share, T)>,
    running: Vec<Share>,
    slow: LruCache<u64, ()>,
}

impl<T> Workers<T> {
    pub(super) fn new(count: usize) -> Self {
        Self { count, waiting: VecDeque::new(), running: Vec::new(), slow: LruCache::new(REMEMBERED_SLOW) }
    }

    /// Whether to take another request from the queue, where other listeners could have it.
    pub(super) fn has_room(&self) -> bool {
        self.waiting.len() < if self.has_idle() { MOST_WAITING } else { 2 * self.count }
    }

    pub(super) fn add(&mut self, share: Share, request: T) {
        self.waiting.push_back((share, request));
    }

    pub(super) fn start_next(&mut self) -> Option<(Share, T)> {
        if !self.has_idle() {
            return None;
        }
        let next = self.waiting.iter().position(|(share, _)| self.admits(share))?;
        let (share, request) = self.waiting.remove(next)?;
        self.running.push(share);
        Some((share, request))
    }

    /// `took` is `None` if the request was dropped unhandled.
    pub(super) fn finish(&mut self, share: Share, took: Option<Duration>) {
        if let Some(place) = self.running.iter().position(|running| *running == share) {
            self.running.swap_remove(place);
        }
        let Some(took) = took else { return };
        self.slow.remove(&share.question);
        if took >= SLOW {
            self.slow.insert(share.question, ());
        }
    }

    /// The requests that wait although a worker is idle, oldest first.
    pub(super) fn passed_over(&mut self) -> impl Iterator<Item = &mut T> {
        let count = if self.has_idle() { self.waiting.len() } else { 0 };
        self.waiting.iter_mut().take(count).map(|(_, request)| request)
    }

    fn has_idle(&self) -> bool {
        self.running.len() < self.count
    }

    fn admits(&self, new: &Share) -> bool {
        let few = self.count.div_ceil(4);
        let most = (self.count - few).max(1);
        let running = |is_like: &dyn Fn(&Share) -> bool| self.running.iter().filter(|&share| is_like(share)).count();
        let is_slow = |share: &Share| self.slow.contains_key(&share.question);
        running(&|share| share.question == new.question) < few
            && running(&|share| share.method == new.method) < most
            && running(&|share| share.caller.is_some() && share.caller == new.caller) < most
            && (!is_slow(new) || running(&is_slow) < few)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn started(workers: &mut Workers<usize>, requests: &[(u64, u64, u64)]) -> Vec<usize> {
        for (number, &(caller, method, question)) in requests.iter().enumerate() {
            workers.add(Share { caller: Some(caller), method, question }, number);
        }
        std::iter::from_fn(|| workers.start_next()).map(|(_, number)| number).collect()
    }

    #[test]
    fn no_caller_method_or_question_takes_every_worker() {
        let one_caller = [(1, 1, 1), (1, 2, 2), (1, 3, 3), (1, 4, 4), (2, 5, 5), (3, 6, 6)];
        assert_eq!(started(&mut Workers::new(4), &one_caller), [0, 1, 2, 4]);
        let one_method = [(1, 1, 1), (2, 1, 2), (3, 1, 3), (4, 1, 4), (4, 2, 5)];
        assert_eq!(started(&mut Workers::new(4), &one_method), [0, 1, 2, 4]);
        let one_question = [(1, 1, 1), (2, 1, 1), (3, 1, 1), (3, 1, 2)];
        assert_eq!(started(&mut Workers::new(4), &one_question), [0, 3]);
    }

    #[test]
    fn questions_that_were_slow_take_turns() {
        let mut workers = Workers::new(4);
        for question in [1, 2] {
            workers.finish(Share { caller: None, method: 1, question }, Some(SLOW));
        }
        assert_eq!(started(&mut workers, &[(1, 1, 1), (2, 1, 2), (3, 1, 3)]), [0, 2]);
    }
}
