//! A seeded order in which to wake actors, for simulations.
//!
//! A tokio `watch` channel wakes its receivers in an order drawn from a generator that cannot be seeded. So while
//! [`shuffle_wakes`] runs, wakes are held back, and then passed on in an order that depends on the seed alone.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    convert::Infallible,
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    task::{Context, Poll, Wake, Waker},
};

thread_local! {
    static DECK: RefCell<Weak<Mutex<Deck>>> = const { RefCell::new(Weak::new()) };
}

#[derive(Default)]
struct Deck {
    actors: u64,
    woken: BTreeMap<u64, Waker>,
    dealer: Option<Waker>,
}

fn lock(deck: &Mutex<Deck>) -> MutexGuard<'_, Deck> {
    deck.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes the actors that this thread starts from now on take turns as `seed` decides. They run only while the
/// returned future is polled.
pub fn shuffle_wakes(seed: u64) -> impl Future<Output = Infallible> {
    let deck = Arc::<Mutex<Deck>>::default();
    DECK.set(Arc::downgrade(&deck));
    let mut random = fastrand::Rng::with_seed(seed);
    poll_fn(move |cx| {
        let mut woken = {
            let mut deck = lock(&deck);
            deck.dealer = Some(cx.waker().clone());
            Vec::from_iter(std::mem::take(&mut deck.woken).into_values())
        };
        random.shuffle(&mut woken);
        woken.into_iter().for_each(Waker::wake);
        Poll::Pending
    })
}

struct Card {
    number: u64,
    actor: Waker,
    deck: Weak<Mutex<Deck>>,
}

impl Wake for Card {
    fn wake(self: Arc<Self>) {
        let Some(deck) = self.deck.upgrade() else { return self.actor.wake_by_ref() };
        let mut deck = lock(&deck);
        deck.woken.insert(self.number, self.actor.clone());
        if let Some(dealer) = deck.dealer.take() {
            dealer.wake();
        }
    }
}

/// Runs the whole of a task, whose waker therefore never changes.
pub(crate) async fn in_turn<F: Future>(task: impl FnOnce() -> F) -> F::Output {
    let mut task = pin!(task());
    let mut card = None;
    if let Some(deck) = DECK.with_borrow(Weak::upgrade) {
        let actor = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let mut counted = lock(&deck);
        counted.actors += 1;
        card = Some(Waker::from(Arc::new(Card { number: counted.actors, actor, deck: Arc::downgrade(&deck) })));
    }
    poll_fn(|cx| task.as_mut().poll(&mut Context::from_waker(card.as_ref().unwrap_or(cx.waker())))).await
}
