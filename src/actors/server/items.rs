//! Shows the items of background work that have failed.

use isospin_supervision::Life;

use crate::server::framework::ItemFailure;

/// Shows in the tree what is left to try again.
pub(super) fn show(life: &Life, failures: &[ItemFailure]) {
    match failures {
        [] => life.ready(),
        [only] => life.waiting_for_item(format_args!("another try to {}", only.text)),
        [first, more @ ..] => {
            life.waiting_for_item(format_args!("another try to {} (and {} more)", first.text, more.len()))
        }
    }
}
