use actix::{Actor, Addr, Context, Message};
use isospin_supervision::{Call, Child, Fault, Mailbox, Root, Tree, fault_point, handlers};

use crate::{Stage, pass, paused, settle};

/// Its two numbers are equal between messages.
#[derive(Default)]
struct Pair(u32, u32);

impl Actor for Pair {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype(result = "(u32, u32)")]
struct Add;

handlers!(Pair { Add => add });

impl Pair {
    fn add(&mut self, _: Add) -> (u32, u32) {
        self.0 += 1;
        fault_point();
        self.1 += 1;
        (self.0, self.1)
    }
}

async fn start(stage: &Stage) -> (Root, [Addr<Pair>; 2]) {
    let [a, ab] = [(); 2].map(|()| Mailbox::new());
    let child = |name, mailbox| Child::actor(name, mailbox, async |_| Pair::default());
    (stage.start(Tree::one_for_one().children([child("a", &a), child("ab", &ab)])).await, [a.address(), ab.address()])
}

#[test]
fn a_panic_strikes_once_at_the_chosen_point_of_the_chosen_actor() {
    paused(async {
        let stage = Stage::default();
        let (_root, [hit, spared]) = start(&stage).await;
        // Each message passes two points.
        stage.observer.inject("a", Fault::Panic, 3).unwrap();
        assert_eq!(spared.call(Add).await, (1, 1));
        assert_eq!(hit.call(Add).await, (1, 1));
        assert!(hit.send(Add).await.is_err());
        settle().await;
        assert_eq!(stage.last_exit("a"), "panicked: requested by an operator, in the middle of its work");
        for count in 1..5 {
            assert_eq!(hit.call(Add).await, (count, count));
        }
        assert_eq!(stage.at("ab").restarts, 0);
    });
}

#[test]
fn a_fault_that_finds_no_point_in_time_is_called_off() {
    paused(async {
        let stage = Stage::default();
        let (_root, [address, _]) = start(&stage).await;
        stage.observer.inject("/", Fault::Panic, 0).unwrap();
        pass(11).await;
        assert_eq!(address.call(Add).await, (1, 1));
    });
}

#[test]
fn a_hang_is_found_by_the_probe_of_an_actor_and_by_a_deadline_in_a_task() {
    paused(async {
        let stage = Stage::default();
        let (_root, [_, address]) = start(&stage).await;
        stage.observer.inject("/", Fault::Hang, 0).unwrap();
        address.cast(Add);
        assert!(address.send(Add).await.is_err());
        assert_eq!(stage.last_exit("ab"), "stuck: it read no mail at 3 probes, 5s apart");

        let stage = Stage::default();
        let ticking = Child::task("ticks", async |life| {
            loop {
                pass(1).await;
                life.note("tick");
            }
        });
        let _root = stage.start(Tree::one_for_one().child(ticking)).await;
        stage.observer.inject("ticks", Fault::Hang, 1).unwrap();
        pass(8).await;
        assert_eq!(stage.last_exit("ticks"), "stuck: a hang requested by an operator took longer than 5s");
    });
}
