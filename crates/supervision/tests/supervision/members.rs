use std::rc::Rc;

use futures::FutureExt;
use isospin_supervision::{Child, Group, Lease, MemberFactory, Members, State, Tree, Waiters};
use tokio::{sync::watch, task::yield_now};

use crate::{Stage, paused, settle};

/// A member that writes its assignment down at every turn that it gets.
fn busy_member(stage: &Stage, lease: watch::Receiver<Option<Lease<u8>>>) -> MemberFactory<&'static str, u8> {
    let stage = stage.clone();
    Rc::new(move |name, _| {
        let (stage, lease) = (stage.clone(), lease.clone());
        Child::task(name, move |life| {
            let (stage, mut lease) = (stage.clone(), lease.clone());
            async move {
                let work = async |value: u8| {
                    for _ in 0..100 {
                        stage.write(value.to_string());
                        yield_now().await;
                    }
                    Ok(())
                };
                let lease = life.wait_until("its lease", &mut lease, Option::clone).await;
                match lease.follow(&life, "an assignment", work).await? {}
            }
        })
    })
}

#[test]
fn a_member_never_acts_on_an_assignment_that_has_changed() {
    paused(async {
        let (stage, group, lease) = (Stage::default(), Group::new(), watch::Sender::new(None));
        let mut members = Members::new(&group, &busy_member(&stage, lease.subscribe()));
        let _root = stage.start(Tree::one_for_one().child(Child::group("all", &group))).await;
        members.assign("a", 1);
        lease.send_replace(Some(members.lease(&"a")));
        while stage.log().is_empty() {
            yield_now().await;
        }
        members.assign("a", 2);
        let mut log = String::new();
        while log.is_empty() {
            yield_now().await;
            log = stage.log();
        }
        assert!(!log.contains('1'), "{log}");
        assert_eq!(members.remove(&"a"), Some(2));
        settle().await;
        assert_eq!((stage.log().as_str(), stage.at("all").children.len()), ("", 0));
    });
}

#[test]
fn a_new_manager_finds_the_members_unassigned() {
    paused(async {
        let (stage, group, lease) = (Stage::default(), Group::new(), watch::Sender::new(None));
        let factory = busy_member(&stage, lease.subscribe());
        Members::new(&group, &factory).assign("a", 1);
        let mut members = Members::new(&group, &factory);
        lease.send_replace(Some(members.lease(&"a")));
        let _root = stage.start(Tree::one_for_one().child(Child::group("all", &group))).await;
        assert_eq!((members.unassigned(), stage.at("all/a").state), (vec!["a"], State::Waiting));
        members.remove_unassigned();
        assert_eq!(group.keys(), Vec::<&str>::new());
    });
}

#[test]
fn each_waiter_is_answered_when_its_own_condition_holds() {
    let mut waiters = Waiters::default();
    assert_eq!(waiters.add(1, Some("at once")).wait().now_or_never(), Some("at once"));
    let (early, late) = (waiters.add(2, None), waiters.add(3, None));
    waiters.answer(|&needed| (needed <= 2).then_some("two"));
    assert_eq!((early.wait().now_or_never(), late.wait().now_or_never()), (Some("two"), None));
}
