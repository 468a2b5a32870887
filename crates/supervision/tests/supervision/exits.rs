use isospin_supervision::{Child, CommandError, State, Tree};

use crate::{Ending, Stage, pass, paused, settle};

#[test]
fn a_child_is_restarted_however_it_ends() {
    let endings = [
        (Ending::Finish, "ended by itself"),
        (Ending::Error, "failed: saving: disk full"),
        (Ending::Fail, "failed: bad state"),
        (Ending::Panic, "panicked: boom"),
        (Ending::Hang, "stuck: a call took longer than 3s"),
        (Ending::Lose, "the peer went"),
    ];
    for (ending, reason) in endings {
        paused(async {
            let stage = Stage::default();
            let _root = stage.start(Tree::one_for_one().child(stage.child("a"))).await;
            stage.end("a", ending).await;
            pass(10).await;
            assert_eq!((stage.log().as_str(), stage.at("a").state), ("+a -a +a", State::Running), "{ending:?}");
            assert_eq!(stage.last_exit("a"), reason);
        });
    }
}

#[test]
fn an_operator_restarts_a_child() {
    paused(async {
        let stage = Stage::default();
        let _root = stage.start(Tree::one_for_one().child(stage.child("a"))).await;
        stage.observer.restart("/a").unwrap();
        settle().await;
        assert_eq!(stage.log(), "+a -a +a");
        assert_eq!(stage.last_exit("a"), "restarted by an operator");
    });
}

#[test]
fn commands_that_do_not_apply_say_why() {
    paused(async {
        let stage = Stage::default();
        let _root = stage.start(Tree::one_for_one().child(Child::tree("t", Tree::one_for_one()))).await;
        assert_eq!(stage.observer.restart("/"), Err(CommandError::Root));
        assert_eq!(stage.observer.restart("t/x"), Err(CommandError::NotFound("t/x".into())));
        assert_eq!(stage.observer.panic("t"), Err(CommandError::NotAnActor("/t".into())));
    });
}
