//! `[oslo_messaging_notifications]`.

use super::{declare::options, role::SERVER, secret::SecretUrl, value::choices};

choices! { NotificationDriver { MessagingV2 = "messagingv2", Messaging = "messaging", Log = "log", Noop = "noop" } }

options! {
    /// `[oslo_messaging_notifications]`: how other services, such as Ceilometer, hear of events.
    Notifications {
        driver: Vec<NotificationDriver> = "", "Any of messagingv2, messaging, log and noop.", repeatable();
        topics: Vec<String> = "notifications", "The topics that notifications are sent to.";
        transport_url: Option<SecretUrl> = "", "Their brokers, if not those of [DEFAULT] transport_url.";
        max_unread: u32 = "100000", "Notifications wait in the database while a topic's queue has this many; 0 for no limit.",
            at("isospin", "max_unread_notifications"), roles(SERVER);
    }
}

impl Notifications {
    pub(crate) fn has(&self, driver: NotificationDriver) -> bool {
        self.driver.contains(&driver)
    }

    pub(crate) fn are_sent(&self) -> bool {
        self.use_broker() || self.has(NotificationDriver::Log)
    }

    pub(crate) fn use_broker(&self) -> bool {
        self.has(NotificationDriver::MessagingV2) || self.has(NotificationDriver::Messaging)
    }
}
