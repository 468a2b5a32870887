use std::{cell::Cell, rc::Rc};

use isospin_supervision::{Child, State, Tree};
use tokio::{sync::watch, time::Instant};

use crate::{Stage, pass, paused, secs, settle};

fn slow_starter(seconds: u64) -> Child {
    Child::task("slow", move |life| async move {
        pass(seconds).await;
        life.ready();
        std::future::pending().await
    })
    .starts_within(secs(10))
}

fn slow_stopper(stage: &Stage, seconds: u64) -> Child {
    let stage = stage.clone();
    Child::task("slow", move |life| {
        let stage = stage.clone();
        async move {
            life.stopping().await;
            pass(seconds).await;
            stage.write("flushed");
            Ok(())
        }
    })
    .stops_within(secs(5))
}

#[test]
fn later_siblings_wait_for_an_asynchronous_start() {
    paused(async {
        let stage = Stage::default();
        let inner = Child::tree("inner", Tree::one_for_one().child(slow_starter(3)));
        let _root = Tree::one_for_one().child(inner).child(stage.child("b")).start(&stage.observer);
        pass(2).await;
        assert_eq!((stage.at("inner/slow").state, stage.log().as_str()), (State::Starting, ""));
        pass(2).await;
        assert_eq!((stage.at("inner/slow").state, stage.log().as_str()), (State::Running, "+b"));
    });
}

#[test]
fn a_start_that_takes_too_long_is_stuck() {
    paused(async {
        let stage = Stage::default();
        let _root = Tree::one_for_one().child(slow_starter(99)).child(stage.child("b")).start(&stage.observer);
        pass(25).await;
        assert_eq!(stage.last_exit("slow"), "stuck: did not start within 10s");
        assert_eq!(stage.log(), "+b");
    });
}

#[test]
fn a_stop_during_start_up_starts_nothing_more() {
    paused(async {
        let stage = Stage::default();
        let tree = Tree::rest_for_one().child(stage.child("a")).child(slow_starter(3)).child(stage.child("c"));
        let root = tree.start(&stage.observer);
        pass(1).await;
        root.stop().await;
        pass(9).await;
        assert_eq!(stage.log(), "+a -a");
    });
}

#[test]
fn children_stop_in_reverse_each_within_its_deadline() {
    for (needs, takes, expected) in [(2, 2, "-c flushed -a"), (60, 5, "-c -a")] {
        paused(async {
            let stage = Stage::default();
            let inner = Tree::one_for_one().child(slow_stopper(&stage, needs)).child(stage.child("c"));
            let root =
                stage.start(Tree::one_for_one().child(stage.child("a")).child(Child::tree("inner", inner))).await;
            stage.log();
            let asked = Instant::now();
            root.stop().await;
            assert_eq!((stage.log().as_str(), asked.elapsed()), (expected, secs(takes)));
        });
    }
}

#[test]
fn dropping_the_root_kills_the_tree() {
    paused(async {
        let stage = Stage::default();
        drop(
            stage.start(Tree::one_for_one().child(Child::tree("t", Tree::one_for_one().child(stage.child("a"))))).await,
        );
        settle().await;
        assert_eq!(stage.log(), "+a -a");
    });
}

#[test]
fn waiting_counts_as_started_and_costs_nothing() {
    paused(async {
        let stage = Stage::default();
        let up = Rc::new(Cell::new(false));
        let seen = up.clone();
        let client = Child::task("client", move |life| {
            let up = seen.clone();
            async move {
                life.wait_for("the broker", || async { up.get().then_some(()).ok_or("refused") }).await;
                std::future::pending().await
            }
        });
        let _root =
            stage.start(Tree::rest_for_one().child(client.starts_within(secs(1))).child(stage.child("b"))).await;
        pass(3600).await;
        assert_eq!(stage.at("client").waiting_for.as_deref(), Some("the broker: refused"));
        up.set(true);
        pass(5).await;
        let client = stage.at("client");
        assert_eq!((client.state, client.waiting_for, client.restarts), (State::Running, None, 0));
        assert_eq!(stage.log(), "+b");
    });
}

#[test]
fn a_watched_dependency_ends_the_wait_at_once() {
    paused(async {
        let stage = Stage::default();
        let (publish, watched) = watch::channel(None);
        let reader = Child::task("reader", move |life| {
            let mut watched = watched.clone();
            async move {
                life.note(life.wait_until("a value", &mut watched, |value: &Option<u8>| *value).await);
                std::future::pending().await
            }
        });
        let _root = stage.start(Tree::one_for_one().child(reader)).await;
        assert_eq!(stage.at("reader").state, State::Waiting);
        publish.send_replace(Some(7));
        settle().await;
        assert_eq!((stage.at("reader").state, stage.at("reader").note), (State::Running, Some("7".into())));
    });
}

#[test]
fn only_an_open_deadline_makes_a_child_stuck() {
    paused(async {
        let stage = Stage::default();
        let worker = Child::task("worker", |life| async move {
            let _long = life.busy("the job", secs(100));
            for seconds in [1, 1, 1, 9] {
                let _short = life.busy(format_args!("a step of {seconds}"), secs(2));
                pass(seconds).await;
            }
            Ok(())
        });
        let _root = stage.start(Tree::one_for_one().child(worker)).await;
        pass(6).await;
        assert_eq!(stage.last_exit("worker"), "stuck: a step of 9 took longer than 2s");
    });
}

#[test]
fn a_wait_that_is_declared_within_a_step_stops_its_clock() {
    paused(async {
        let stage = Stage::default();
        let worker = Child::task("worker", |life| async move {
            let _step = life.busy("the step", secs(2));
            life.waiting("a disk");
            pass(10).await;
            life.ready();
            std::future::pending().await
        });
        let _root = stage.start(Tree::one_for_one().child(worker)).await;
        pass(11).await;
        assert_eq!(stage.at("worker").restarts, 0);
        pass(2).await;
        assert_eq!(stage.last_exit("worker"), "stuck: the step took longer than 2s");
    });
}
