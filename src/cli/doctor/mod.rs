//! `isospin doctor`: whether this host has what the roles need. It changes nothing.

mod command;
mod deadline;
mod finding;
mod machine;
mod multicast;
mod selinux;
mod services;
mod switch;

pub(crate) use command::Doctor;
