//! One plugged port: its flows, its tag and its status. A port without flows can neither send nor receive.

mod actor;
mod flows;
mod links;
mod pass;

pub(crate) use actor::Port;
pub(crate) use links::PortLinks;
pub(super) use pass::segment;
