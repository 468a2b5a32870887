use isospin_supervision::{Child, Group, Root, State, Tree};

use crate::{Ending, Stage, pass, paused, secs, settle};

async fn start(stage: &Stage, group: &Group<&'static str>, members: &[&'static str]) -> Root {
    for name in members {
        group.ensure(name, || stage.child(name));
    }
    let root = stage.start(Tree::rest_for_one().child(stage.child("db")).child(Child::group("ports", group))).await;
    stage.log();
    root
}

fn shown(stage: &Stage) -> Vec<String> {
    stage.at("ports").children.into_iter().map(|member| member.name).collect()
}

#[test]
fn members_come_go_and_crash_alone() {
    paused(async {
        let (stage, group) = (Stage::default(), Group::new());
        let _root = start(&stage, &group, &["a", "b"]).await;
        assert!(!group.ensure("a", || unreachable!()));
        assert!(group.ensure("c", || stage.child("c")));
        settle().await;
        stage.end("a", Ending::Panic).await;
        group.remove(&"b");
        settle().await;
        assert_eq!(stage.log(), "+c -a +a -b");
        assert_eq!(shown(&stage), ["a", "c"]);
    });
}

#[test]
fn membership_outlasts_a_restart_and_may_change_during_it() {
    paused(async {
        let (stage, group) = (Stage::default(), Group::new());
        let _root = start(&stage, &group, &["a", "b"]).await;
        stage.end("db", Ending::Fail).await;
        assert_eq!(stage.log(), "-db -a -b +db +a +b");
        assert_eq!(stage.last_exit("ports/a"), "with /db: failed: bad state");

        stage.end("db", Ending::Fail).await;
        group.remove(&"a");
        group.ensure("c", || stage.child("c"));
        pass(1).await;
        assert_eq!(stage.log(), "-db -a -b +db +b +c");
        assert_eq!(shown(&stage), ["b", "c"]);
    });
}

#[test]
fn a_successor_waits_for_the_member_that_had_its_key() {
    paused(async {
        let (stage, group) = (Stage::default(), Group::new());
        let lingering = Child::task("a", |_| std::future::pending()).stops_within(secs(5));
        group.ensure("a", || lingering);
        let _root = start(&stage, &group, &[]).await;
        group.remove(&"a");
        group.ensure("a", || stage.child("a"));
        pass(4).await;
        assert_eq!(stage.log(), "");
        pass(2).await;
        assert_eq!((stage.log().as_str(), stage.at("ports/a").restarts), ("+a", 0));
    });
}

#[test]
fn a_parked_member_is_retried_when_its_cause_may_have_gone() {
    paused(async {
        let (stage, group) = (Stage::default(), Group::new());
        let _root = start(&stage, &group, &["a", "b"]).await;
        stage.park("a").await;
        assert_eq!(stage.at("ports/a").state, State::Parked);
        group.retry(&"a");
        group.retry(&"b");
        settle().await;
        assert_eq!(stage.log(), "+a");
    });
}

#[test]
fn interdependent_members_restart_together_but_leave_alone() {
    paused(async {
        let (stage, group) = (Stage::default(), Group::interdependent());
        let _root = start(&stage, &group, &["a", "b"]).await;
        stage.end("a", Ending::Fail).await;
        assert_eq!(stage.log(), "-a -b +a +b");
        assert_eq!(stage.last_exit("ports"), "failed: a: bad state");
        stage.observer.restart("ports/b").unwrap();
        settle().await;
        assert_eq!(stage.log(), "-b -a +a +b");
        group.remove(&"a");
        settle().await;
        assert_eq!(stage.log(), "-a");
    });
}

#[test]
fn seeded_churn_leaves_exactly_the_wanted_members() {
    paused(async {
        let (stage, group) = (Stage::default(), Group::new());
        let _root = start(&stage, &group, &[]).await;
        for _ in 0..2000 {
            let name = fastrand::choice(["a", "b", "c", "d"]).unwrap();
            match fastrand::u8(..6) {
                0 | 1 => _ = group.ensure(name, || stage.child(name)),
                2 => _ = group.remove(&name),
                3 => _ = stage.observer.panic(&format!("ports/{name}")),
                4 => _ = stage.observer.restart("db"),
                _ => tokio::task::yield_now().await,
            }
        }
        pass(60).await;
        assert_eq!(stage.observer.unwell(), []);
        assert_eq!(shown(&stage), group.keys());
        let log = stage.log();
        for name in ["a", "b", "c", "d"] {
            let signs: String = log.split(' ').filter(|entry| entry[1..] == *name).map(|entry| &entry[..1]).collect();
            assert!(!signs.contains("++"), "two of {name} ran at once");
            assert_eq!(signs.ends_with('+'), group.contains(&name));
        }
    });
}

#[test]
fn a_member_that_takes_a_name_under_another_key_waits_for_it() {
    for (old, new) in [("1", "2"), ("2", "1")] {
        paused(async {
            let (stage, group) = (Stage::default(), Group::new());
            group.ensure(old, || stage.child("a"));
            let _root = start(&stage, &group, &[]).await;
            group.remove(&old);
            group.ensure(new, || stage.child("a"));
            settle().await;
            assert_eq!(stage.log(), "-a +a");
            assert_eq!(stage.at("ports/a").state, State::Running);
        });
    }
}
