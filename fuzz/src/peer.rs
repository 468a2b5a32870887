//! The far end of a connection to Open vSwitch.

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

/// Runs `client` against a peer that sends the next of `answers` whenever it hears something, and then hangs up.
pub fn converse(answers: impl IntoIterator<Item = Vec<u8>>, client: impl AsyncFnOnce(DuplexStream)) {
    let (near, mut far) = tokio::io::duplex(1 << 20);
    let peer = async move {
        for answer in answers {
            if far.read_buf(&mut Vec::<u8>::with_capacity(1 << 16)).await.is_err() || far.write_all(&answer).await.is_err() {
                return;
            }
        }
    };
    // Paused, so that a client which waits for more gives up at once.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async { tokio::join!(client(near), peer) });
}
