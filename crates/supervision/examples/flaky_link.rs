//! A link that drops, and the sessions that depend on it: `cargo run -p isospin-supervision --example flaky_link`.

use std::time::Duration;

use isospin_supervision::{Child, Group, Life, Observer, Tree};
use tokio::time::sleep;

async fn link(life: Life) -> anyhow::Result<()> {
    life.waiting("the peer");
    sleep(Duration::from_millis(100)).await;
    life.ready();
    sleep(Duration::from_millis(300)).await;
    life.lost("the peer hung up");
    Ok(())
}

fn main() {
    actix::System::new().block_on(async {
        let sessions = Group::new();
        for name in ["red", "blue"] {
            sessions.ensure(name, || Child::task(name, |_| std::future::pending()));
        }
        let tree = Tree::rest_for_one().child(Child::task("link", link)).child(Child::group("sessions", &sessions));

        let observer = Observer::new();
        let root = tree.start(&observer);
        sleep(Duration::from_millis(600)).await;

        for node in observer.snapshot("/").expect("a tree has a root").iter() {
            let why = node.last_exit.as_ref().map(ToString::to_string).unwrap_or_default();
            println!("{:16} {:8} restarts: {}  {why}", node.path, node.state.as_str(), node.restarts);
        }
        root.stop().await;
    });
}
