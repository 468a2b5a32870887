//! `[oslo_messaging_notifications]`.

use super::{declare::options, role::Role, secret::SecretUrl, value::choices};

choices! { NotificationDriver { MessagingV2 = "messagingv2", Messaging = "messaging", Log = "log", Noop = "noop" } }

options! {
    /// `[oslo_messaging_notifications]`: how other services, such as Ceilometer, hear of events.
    Notifications {
        driver: Vec<NotificationDriver> = "", "Any of messagingv2, messaging, log and noop. The server takes only noop.",
            roles(&[Role::Server, Role::Metering]), repeatable();
        topics: Vec<String> = "notifications", "The topics that notifications are sent to.";
        transport_url: Option<SecretUrl> = "", "Their brokers, if not those of [DEFAULT] transport_url.";
    }
}

impl Notifications {
    pub(crate) fn has(&self, driver: NotificationDriver) -> bool {
        self.driver.contains(&driver)
    }

    pub(crate) fn use_broker(&self) -> bool {
        self.has(NotificationDriver::MessagingV2) || self.has(NotificationDriver::Messaging)
    }
}
