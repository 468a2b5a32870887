//! Keeps an agent off the broker while a stock agent serves its queue.
//!
//! A stock DHCP or L3 agent in another PID namespace leaves no other sign, and ours touches nothing before the server
//! has answered it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use futures::{FutureExt, future::BoxFuture};

use super::{
    link::{Broker, Connected, Identity, LinkError},
    transport::Transport,
};
use crate::msgs::Target;

impl Transport {
    /// The same, but that its first connection is put off while `stock_program` listens to the topic for this host.
    pub(crate) fn yielding_to(&self, stock_program: &'static str, topic: &str) -> Self {
        let (broker, queue) = (self.broker.clone(), Target::host(topic, self.host.clone()));
        let yielding = Yielding { broker, queue, stock_program, was_alone: AtomicBool::new(false) };
        Self { broker: Arc::new(yielding), ..self.clone() }
    }
}

struct Yielding {
    broker: Arc<dyn Broker>,
    queue: Target,
    stock_program: &'static str,
    /// After that, a listener is more likely our own last connection, whose end the broker has not noticed.
    was_alone: AtomicBool,
}

impl Broker for Yielding {
    fn connect<'a>(&'a self, identity: &'a Identity) -> BoxFuture<'a, Result<Connected, LinkError>> {
        async move {
            let connected = self.broker.connect(identity).await?;
            if !self.was_alone.load(Ordering::Relaxed) && connected.link.has_listener(&self.queue).await? {
                connected.link.close().await;
                let Self { queue, stock_program, .. } = self;
                return Err(LinkError(format!("another agent serves the queue {queue}; stop {stock_program}")));
            }
            self.was_alone.store(true, Ordering::Relaxed);
            Ok(connected)
        }
        .boxed()
    }
}
