use actix::prelude::*;
use isospin_supervision::{Call, Child, Life, Mailbox, Root, State, Tree};

use crate::{Stage, pass, paused, secs, settle};

struct Counter {
    count: u32,
    life: Life,
    stage: Stage,
}

impl Actor for Counter {
    type Context = Context<Self>;

    fn stopped(&mut self, _: &mut Context<Self>) {
        self.stage.write("stopped");
    }
}

/// Counts, then does something to the actor.
#[derive(Message)]
#[rtype(result = "u32")]
struct Count(fn(&mut Counter, &mut Context<Counter>));

const ONLY: Count = Count(|_, _| {});

impl Handler<Count> for Counter {
    type Result = u32;

    fn handle(&mut self, Count(then): Count, ctx: &mut Context<Self>) -> u32 {
        self.count += 1;
        then(self, ctx);
        self.count
    }
}

async fn counter(stage: &Stage) -> (Root, Addr<Counter>) {
    let (mailbox, own_stage) = (Mailbox::new(), stage.clone());
    let child =
        Child::actor("counter", &mailbox, async move |life| Counter { count: 0, life, stage: own_stage.clone() });
    (stage.start(Tree::one_for_one().child(child)).await, mailbox.address())
}

#[test]
fn every_ending_gives_fresh_state_at_the_same_address() {
    let endings = [
        (Count(|_, _| panic!("in a handler")), "panicked: in a handler", ""),
        (Count(|_, ctx| _ = ctx.run_later(secs(1), |_, _| panic!("in a timer"))), "panicked: in a timer", ""),
        (Count(|_, ctx| ctx.wait(fut::wrap_future(async { panic!("in a wait") }))), "panicked: in a wait", ""),
        (
            Count(|_, ctx| ctx.wait(fut::wrap_future(std::future::pending()))),
            "stuck: it read no mail at 3 probes, 5s apart",
            "",
        ),
        (Count(|actor, _| actor.life.fail("no")), "failed: no", ""),
        (Count(|_, ctx| ctx.stop()), "ended by itself", "stopped"),
    ];
    for (ending, reason, log) in endings {
        paused(async {
            let stage = Stage::default();
            let (_root, address) = counter(&stage).await;
            assert_eq!(address.send(ONLY).await, Ok(1));
            address.do_send(ending);
            pass(45).await;
            assert_eq!(address.send(ONLY).await, Ok(1), "{reason}");
            assert_eq!((stage.last_exit("counter").as_str(), stage.log().as_str()), (reason, log));
        });
    }
}

#[test]
fn mail_behind_a_crash_goes_with_it() {
    for crash in [Count(|_, _| panic!("boom")), Count(|actor, _| actor.life.fail("no"))] {
        paused(async {
            let stage = Stage::default();
            let (_root, address) = counter(&stage).await;
            address.do_send(crash);
            (0..200).for_each(|_| address.do_send(ONLY));
            assert!(address.send(ONLY).await.is_err());
            assert_eq!(address.send(ONLY).await, Ok(1));
        });
    }
}

#[test]
fn an_idle_actor_passes_the_probe_and_a_blocked_one_fails_it_even_while_it_waits() {
    paused(async {
        let stage = Stage::default();
        let (_root, address) = counter(&stage).await;
        pass(600).await;
        assert_eq!(stage.at("counter").restarts, 0);
        address.do_send(Count(|actor, ctx| {
            actor.life.waiting("the switch");
            ctx.wait(fut::wrap_future(std::future::pending()));
        }));
        pass(9).await;
        assert_eq!((stage.at("counter").state, stage.at("counter").restarts), (State::Waiting, 0));
        pass(7).await;
        assert_eq!((stage.at("counter").state, stage.at("counter").restarts), (State::Running, 1));
    });
}

#[test]
fn a_caller_that_is_not_restarted_with_the_actor_that_owed_it_an_answer_is_stuck() {
    paused(async {
        let (stage, mailbox) = (Stage::default(), Mailbox::new());
        let (address, own_stage) = (mailbox.address(), stage.clone());
        let counter =
            Child::actor("counter", &mailbox, async move |life| Counter { count: 0, life, stage: own_stage.clone() });
        let caller = Child::task("caller", move |_| {
            let address = address.clone();
            async move {
                pass(10).await;
                address.call(Count(|_, _| panic!("in a handler"))).await;
                Ok(())
            }
        });
        let _root = stage.start(Tree::one_for_one().child(counter).child(caller)).await;
        pass(54).await;
        assert_eq!((stage.at("counter").restarts, stage.at("caller").restarts), (1, 0));
        pass(2).await;
        assert_eq!(stage.last_exit("caller"), "stuck: a wait for an actor that has ended took longer than 45s");
    });
}

#[test]
fn an_orderly_stop_runs_the_hooks() {
    paused(async {
        let stage = Stage::default();
        let (root, address) = counter(&stage).await;
        address.do_send(Count(|_, ctx| ctx.wait(fut::wrap_future(std::future::pending()))));
        settle().await;
        root.stop().await;
        assert_eq!(stage.log(), "stopped");
    });
}

#[test]
fn a_panic_in_the_factory_or_on_request_is_a_crash() {
    paused(async {
        let stage = Stage::default();
        let broken = Child::actor("broken", &Mailbox::<Counter>::new(), async |_| panic!("in the factory"));
        let _root = stage.start(Tree::one_for_one().child(broken).child(stage.child("b"))).await;
        stage.observer.panic("b").unwrap();
        pass(20).await;
        assert_eq!(stage.at("broken").state, State::Parked);
        assert_eq!(stage.last_exit("broken"), "panicked: in the factory");
        assert_eq!(stage.last_exit("b"), "panicked: requested by an operator");
        assert_eq!(stage.log(), "+b -b +b");
    });
}

#[test]
fn a_requested_hang_holds_the_actor_until_its_deadline() {
    paused(async {
        let stage = Stage::default();
        let _root = stage.start(Tree::one_for_one().child(stage.child("a"))).await;
        stage.observer.hang("a").unwrap();
        pass(4).await;
        assert_eq!(stage.log(), "+a");
        pass(2).await;
        assert_eq!(stage.last_exit("a"), "stuck: a hang requested by an operator took longer than 5s");
        assert_eq!(stage.at("a").state, State::Running);
    });
}
