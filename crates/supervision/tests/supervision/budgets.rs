use std::{cell::RefCell, rc::Rc, time::Duration};

use isospin_supervision::{Child, Life, State, Tree};
use tokio::time::Instant;

use crate::{Ending, Stage, pass, paused, settle};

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
        let tree = Tree::one_for_one().child(child).child(stage.child("b"));
        let _root = stage.start(tree).await;
        pass(70).await;
        let gaps: Vec<_> = starts.borrow().windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert_eq!((gaps.len(), gaps[0]), (10, Duration::ZERO));
        for (gap, nominal) in
            gaps[1..].iter().zip([50, 100, 200, 400, 800, 1600, 2000, 30_000, 30_000].map(Duration::from_millis))
        {
            assert!((nominal * 3 / 4..=nominal + Duration::from_millis(1)).contains(gap), "{gaps:?}");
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
        let _root = stage.start(Tree::one_for_one().child(stage.child("a"))).await;
        stage.park("a").await;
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
        let _root = stage.start(Tree::one_for_one().child(stage.child("a"))).await;
        for _ in 0..10 {
            stage.end("a", Ending::Panic).await;
            assert_eq!(stage.at("a").state, State::Running);
            pass(31).await;
        }
    });
}

#[test]
fn a_lost_dependency_slows_down_but_never_parks() {
    paused(async {
        let stage = Stage::default();
        let (child, starts) = doomed(|life| life.lost("gone"));
        let _root = stage.start(Tree::one_for_one().child(child)).await;
        pass(300).await;
        assert!((150..210).contains(&starts.borrow().len()), "{}", starts.borrow().len());
        assert_eq!(stage.at("/").state, State::Running);
    });
}
