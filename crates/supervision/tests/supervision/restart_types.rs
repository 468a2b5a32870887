use isospin_supervision::{Child, CommandError, State, Tree};

use crate::{Ending, Stage, pass, paused, settle};

type Typed = fn(Child) -> Child;

const TYPES: [(&str, Typed); 3] =
    [("permanent", |child| child), ("transient", Child::transient), ("temporary", Child::temporary)];

#[test]
fn each_restart_type_against_each_kind_of_exit() {
    let endings = [
        (Ending::Finish, "ended by itself", [true, false, false]),
        (Ending::Error, "failed: saving: disk full", [true, true, false]),
        (Ending::Fail, "failed: bad state", [true, true, false]),
        (Ending::Panic, "panicked: boom", [true, true, false]),
        (Ending::Hang, "stuck: a call took longer than 3s", [true, true, false]),
        (Ending::Lose, "the peer went", [true, true, false]),
    ];
    for (ending, reason, expected) in endings {
        for ((name, typed), restarts) in TYPES.into_iter().zip(expected) {
            paused(async {
                let stage = Stage::default();
                let _root = stage.start(Tree::one_for_one().child(typed(stage.child("a")))).await;
                stage.end("a", ending).await;
                pass(10).await;
                let wanted = if restarts { ("+a -a +a", State::Running) } else { ("+a -a", State::Finished) };
                assert_eq!((stage.log().as_str(), stage.at("a").state), wanted, "{name} after {ending:?}");
                assert_eq!(stage.last_exit("a"), reason);
            });
        }
    }
}

#[test]
fn an_operator_restarts_every_type_running_or_finished() {
    for (name, typed) in TYPES {
        paused(async {
            let stage = Stage::default();
            let _root = stage.start(Tree::one_for_one().child(typed(stage.child("a")))).await;
            stage.observer.restart("/a").unwrap();
            settle().await;
            assert_eq!(stage.log(), "+a -a +a", "{name}");
            assert_eq!(stage.last_exit("a"), "restarted by an operator");
            if name != "permanent" {
                stage.end("a", Ending::Finish).await;
                stage.observer.restart("a").unwrap();
                settle().await;
                assert_eq!(stage.log(), "-a +a", "{name}");
            }
        });
    }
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
