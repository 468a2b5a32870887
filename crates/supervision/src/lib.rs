//! OTP-style supervision trees for actix.
//!
//! A [`Tree`] starts its [`Child`]ren in order, restarts them with fresh state when they end, and stops them in
//! reverse. A child is an actix actor, an async function, another tree, or a keyed [`Group`] whose members come and
//! go. Each incarnation gets a [`Life`], through which it says what it waits for and why it ends. An [`Observer`]
//! shows the live tree to other threads, and restarts parts of it.
//!
//! ```
//! use actix::prelude::*;
//! use isospin_supervision::{Child, Mailbox, Observer, Tree};
//!
//! struct Divider;
//!
//! impl Actor for Divider {
//!     type Context = Context<Self>;
//! }
//!
//! #[derive(Message)]
//! #[rtype(result = "u32")]
//! struct Divide(u32, u32);
//!
//! impl Handler<Divide> for Divider {
//!     type Result = u32;
//!
//!     fn handle(&mut self, Divide(a, b): Divide, _: &mut Context<Self>) -> u32 {
//!         a / b
//!     }
//! }
//!
//! System::new().block_on(async {
//!     let mailbox = Mailbox::new();
//!     let tree = Tree::one_for_one().child(Child::actor("divider", &mailbox, async |_life| Divider));
//!     let root = tree.start(&Observer::new());
//!     root.started().await;
//!
//!     let divider = mailbox.address();
//!     assert!(divider.send(Divide(1, 0)).await.is_err());
//!     while divider.send(Divide(6, 3)).await != Ok(2) {} // the same address, and soon a new actor
//!     root.stop().await;
//! });
//! ```
//!
//! # How a child ends
//!
//! | [`ExitKind`] | Comes from | Spends budget |
//! |---|---|---|
//! | `Finished` | `Ok(())`, `ctx.stop()` | yes |
//! | `Failed`, `Panicked` | `Err`, [`Life::fail`], a panic | yes |
//! | `Stuck` | a missed deadline or probe | yes |
//! | `Lost` | [`Life::lost`]: a dependency went away | no |
//! | `Requested` | [`Observer::restart`] | no |
//!
//! The first restart is immediate, and later ones back off up to 2 s. After eight in 30 s a child is parked, and tried
//! about every 30 s.
//!
//! # Between actors
//!
//! [`Call`] sends typed messages, and [`handlers!`] lists those that an actor takes. State that only has a latest value
//! goes by `watch` channel, and [`until_changed`] cuts short the work that rests on it. An actor that manages a
//! [`Group`] keeps [`Members`], and each member holds a [`Lease`].
//!
//! # Limits
//!
//! A tree runs on the arbiter that started it. A handler that blocks stalls that arbiter and cannot be stopped.
//! Panics must unwind. A `ResponseFuture`, like anything else spawned on the runtime, runs outside its actor and so
//! outside supervision: use `ResponseActFuture` or `ctx.spawn`.

#![warn(missing_docs)]

mod actor;
mod call;
mod child;
mod exit;
mod fault;
mod group;
mod incarnation;
mod inputs;
mod life;
mod members;
mod node;
mod observer;
mod policy;
mod quiet;
mod shuffle;
mod supervisor;
mod threads;
mod tree;

pub use actor::Mailbox;
pub use call::{Barrier, Call, Later, Waiters};
pub use child::Child;
pub use exit::{Exit, ExitKind};
pub use fault::{Fault, fault_point};
pub use group::Group;
pub use inputs::{change_of, publish, until, until_changed};
pub use life::{Busy, Life};
pub use members::{Lease, MemberFactory, Members};
pub use node::{Kind, Snapshot, State};
pub use observer::{CommandError, Event, EventKind, Observer, Restart};
pub use policy::Backoff;
pub use quiet::others_are_idle;
pub use shuffle::shuffle_wakes;
pub use threads::spawn_blocking;
pub use tree::{Root, Tree};
