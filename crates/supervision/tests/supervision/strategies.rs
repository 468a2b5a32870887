use isospin_supervision::{Child, EventKind, State, Tree};

use crate::{Ending, Stage, pass, paused, settle};

fn abc(stage: &Stage, tree: Tree) -> Tree {
    tree.children(["a", "b", "c"].map(|name| stage.child(name)))
}

#[test]
fn each_strategy_restarts_its_own_share() {
    let cases = [(Tree::one_for_one as fn() -> Tree, "-b +b"), (Tree::rest_for_one, "-b -c +b +c")];
    for (strategy, expected) in cases {
        paused(async {
            let stage = Stage::default();
            let _root = stage.start(abc(&stage, strategy())).await;
            assert_eq!(stage.log(), "+a +b +c");
            stage.end("b", Ending::Panic).await;
            assert_eq!(stage.log(), expected);
        });
    }
}

#[test]
fn dependants_stay_down_during_a_back_off() {
    paused(async {
        let stage = Stage::default();
        let _root = stage.start(abc(&stage, Tree::rest_for_one())).await;
        stage.end("b", Ending::Fail).await;
        stage.log();
        stage.end("b", Ending::Fail).await;
        assert_eq!(stage.log(), "-b -c");
        assert_eq!([stage.at("b").state, stage.at("c").state], [State::Restarting, State::Stopped]);
        pass(1).await;
        assert_eq!(stage.log(), "+b +c");
    });
}

#[test]
fn siblings_that_end_together_restart_once() {
    paused(async {
        let stage = Stage::default();
        let _root = stage.start(abc(&stage, Tree::rest_for_one())).await;
        stage.log();
        stage.cue("c", Ending::Fail);
        stage.end("a", Ending::Lose).await;
        assert_eq!(stage.log(), "-c -a -b +a +b +c");
        assert_eq!(stage.observer.restarts().iter().map(|restart| &restart.path).collect::<Vec<_>>(), ["/a"]);
    });
}

#[test]
fn an_owner_takes_its_dependants_along_and_they_wait_for_it() {
    for strategy in [Tree::one_for_one, Tree::rest_for_one] {
        paused(async {
            let stage = Stage::default();
            let owners = ["b", "c"].map(|name| stage.child(name).restarts_from("b"));
            let _root = stage.start(strategy().child(stage.child("a")).children(owners).child(stage.child("d"))).await;
            stage.log();
            stage.end("c", Ending::Panic).await;
            assert_eq!(stage.log(), "-c -d -b +b +c +d");
            assert_eq!(stage.last_exit("b"), "with /c: panicked: boom");
            stage.end("c", Ending::Panic).await;
            assert_eq!(stage.log(), "-c -d -b +b");
            pass(1).await;
            assert_eq!(stage.log(), "+c +d");
        });
    }
}

#[test]
fn everything_restarted_names_the_cause() {
    paused(async {
        let stage = Stage::default();
        let switch =
            Tree::rest_for_one().child(stage.child("db")).child(Child::tree("rest", abc(&stage, Tree::one_for_one())));
        let _root =
            stage.start(Tree::one_for_one().child(Child::tree("switch", switch)).child(stage.child("other"))).await;
        stage.end("db", Ending::Lose).await;
        assert_eq!(stage.last_exit("switch/rest/c"), "with /switch/db: the peer went");
        let restarted: Vec<_> =
            stage.at("/").iter().filter(|node| node.restarts == 1).map(|node| node.name.clone()).collect();
        assert_eq!(restarted, ["db", "rest", "a", "b", "c"]);

        stage.observer.restart("switch/rest").unwrap();
        settle().await;
        assert_eq!(stage.last_exit("switch/rest/a"), "with /switch/rest: restarted by an operator");
    });
}

#[test]
fn a_restart_and_its_recovery_are_told() {
    paused(async {
        let stage = Stage::default();
        let mut events = stage.observer.recoveries();
        let root = stage.start(Tree::one_for_one().child(stage.child("a"))).await;
        stage.end("a", Ending::Fail).await;
        root.stop().await;
        let seen: Vec<_> = std::iter::from_fn(|| events.try_recv().ok())
            .filter(|event| event.path == "/a")
            .map(|event| event.kind)
            .collect();
        use EventKind::*;
        assert!(matches!(seen[..], [Restarting { parked: false, .. }, Ready { down_for: Some(_) }]), "{seen:?}");
    });
}
