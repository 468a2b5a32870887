use std::{cell::RefCell, rc::Rc, time::Duration};

use isospin_supervision::{Backoff, Child, ExitKind, Life, Policy, State, Tree, WhenSpent};
use tokio::time::Instant;

use crate::{Ending, Stage, pass, paused, secs, settle};

fn policy(when_spent: WhenSpent) -> Policy {
    Policy { restarts: 4, within: secs(60), backoff: Backoff::new(secs(1), secs(3)), when_spent }
}

/// A child that ends at once, and the times at which it started.
fn doomed(end: fn(&Life)) -> (Child, Rc<RefCell<Vec<Instant>>>) {
    let starts = Rc::new(RefCell::new(Vec::new()));
    let noted = starts.clone();
    let child = Child::task("doomed", move |life| {
        noted.borrow_mut().push(Instant::now());
        end(&life);
        std::future::pending()
    });
    (child, starts)
}

#[test]
fn restarts_back_off_with_jitter_and_then_park() {
    paused(async {
        let stage = Stage::default();
        let (child, starts) = doomed(|life| life.fail("no"));
        let tree = Tree::one_for_one().policy(policy(WhenSpent::Park(secs(100)))).child(child).child(stage.child("b"));
        let _root = stage.start(tree).await;
        pass(215).await;
        let gaps: Vec<_> = starts.borrow().windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert_eq!((gaps.len(), gaps[0]), (6, Duration::ZERO));
        for (gap, nominal) in gaps[1..].iter().zip([1, 2, 3, 100, 100].map(secs)) {
            assert!((nominal * 3 / 4..nominal).contains(gap), "{gaps:?}");
        }
        assert_eq!(stage.at("doomed").state, State::Parked);
        assert_eq!(stage.last_exit("doomed"), "failed: no");
        assert_eq!(stage.log(), "+b");
    });
}

#[test]
fn an_operator_frees_a_parked_child() {
    paused(async {
        let stage = Stage::default();
        let spent = Policy { restarts: 0, ..policy(WhenSpent::Park(secs(100))) };
        let _root = stage.start(Tree::one_for_one().policy(spent).child(stage.child("a"))).await;
        stage.end("a", Ending::Fail).await;
        assert_eq!(stage.observer.unwell()[0].state, State::Parked);
        stage.observer.restart("a").unwrap();
        settle().await;
        assert_eq!(stage.observer.unwell(), []);
    });
}

#[test]
fn crashes_further_apart_than_the_window_never_spend_the_budget() {
    paused(async {
        let stage = Stage::default();
        let _root = stage.start(Tree::one_for_one().policy(policy(WhenSpent::Escalate)).child(stage.child("a"))).await;
        for _ in 0..10 {
            stage.end("a", Ending::Panic).await;
            assert_eq!(stage.at("a").state, State::Running);
            pass(61).await;
        }
    });
}

#[test]
fn a_lost_dependency_slows_down_but_never_parks() {
    paused(async {
        let stage = Stage::default();
        let (child, starts) = doomed(|life| life.lost("gone"));
        let _root = stage.start(Tree::one_for_one().policy(policy(WhenSpent::Escalate)).child(child)).await;
        pass(300).await;
        assert!((100..140).contains(&starts.borrow().len()), "{}", starts.borrow().len());
        assert_eq!(stage.at("/").state, State::Running);
    });
}

#[test]
fn escalation_climbs_to_the_root() {
    paused(async {
        let stage = Stage::default();
        let (child, starts) = doomed(|life| life.fail("no"));
        let inner = Tree::one_for_one().policy(policy(WhenSpent::Escalate)).child(stage.child("a")).child(child);
        let outer = Tree::one_for_one().policy(Policy { restarts: 1, ..policy(WhenSpent::Escalate) });
        let exit = stage.start(outer.child(Child::tree("inner", inner))).await.ended().await;
        assert_eq!(exit.kind, ExitKind::Escalated);
        assert_eq!(exit.reason, "inner spent its budget: escalated: doomed spent its budget: failed: no");
        assert_eq!((starts.borrow().len(), stage.log().as_str()), (10, "+a -a +a -a"));
    });
}
