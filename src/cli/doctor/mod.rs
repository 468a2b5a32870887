//! `isospin doctor`: whether this host has what the roles need. It changes nothing.

mod command;
mod finding;
mod machine;
mod multicast;
mod patience;
mod selinux;
mod services;
mod switch;

pub(crate) use command::Doctor;
