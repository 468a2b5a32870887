//! Peers that hang or talk nonsense, on a paused clock.

use std::time::Duration;

use isospin_ovs::{Error, OpenFlow, Ovsdb, Timeouts};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

const HELLO_AND_FIRST_BARRIER: [u8; 16] = [5, 0, 0, 8, 0, 0, 0, 0, 5, 21, 0, 8, 0, 0, 0, 2];

async fn greeted() -> (OpenFlow, DuplexStream) {
    let (ours, mut theirs) = duplex(4096);
    let greet = async {
        theirs.read_exact(&mut [0; 24]).await.unwrap();
        theirs.write_all(&HELLO_AND_FIRST_BARRIER).await.unwrap();
    };
    let (switch, ()) = tokio::join!(OpenFlow::over(ours, "br0", Timeouts::default()), greet);
    (switch.unwrap(), theirs)
}

#[tokio::test(start_paused = true)]
async fn a_switch_is_kept_while_it_answers_probes_and_given_up_when_it_stops() {
    let (switch, mut peer) = greeted().await;
    let mut echo = [0; 8];
    for _ in 0..20 {
        peer.read_exact(&mut echo).await.unwrap();
        assert_eq!(echo[1], 2);
        echo[1] = 3;
        peer.write_all(&echo).await.unwrap();
    }
    peer.write_all(&[5, 2, 0, 8, 0, 0, 0, 77]).await.unwrap();
    peer.read_exact(&mut echo).await.unwrap();
    assert_eq!(echo, [5, 3, 0, 8, 0, 0, 0, 77]);
    assert!(matches!(switch.barrier().await, Err(Error::Timeout { .. })));
    assert_eq!(switch.closed().await.to_string(), "lost br0: no answer to a probe within 30s");
}

#[tokio::test(start_paused = true)]
async fn nonsense_ends_the_connection() {
    let (switch, mut peer) = greeted().await;
    peer.write_all(&[5, 2, 0, 3, 0, 0, 0, 0]).await.unwrap();
    assert_eq!(switch.closed().await.to_string(), "lost br0: malformed OpenFlow message, shorter than its header");
}

#[tokio::test(start_paused = true)]
async fn the_last_handle_closes_the_connection() {
    let (switch, mut peer) = greeted().await;
    drop(switch);
    assert_eq!(peer.read(&mut [0; 8]).await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_mute_database_misses_the_deadline() {
    let (ours, _theirs) = duplex(4096);
    let timeouts = Timeouts { request: Duration::from_secs(10), ..Timeouts::default() };
    let error = Ovsdb::over(ours, "the server", timeouts).await.err().unwrap();
    assert_eq!(error.to_string(), "the server did not send its database within 10s");
}
