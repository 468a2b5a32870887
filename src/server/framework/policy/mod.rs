//! Who may do what.
//!
//! Plugins declare rules under Neutron's names, each with a [`Who`] for its default. Policy files override them by
//! *action*, which is a rule's name up to its first colon: if a file names `create_port` or one of its attribute rules,
//! or changes a rule that those refer to, all of them are evaluated as Neutron's text has them. Every other action keeps
//! its `Who`, and costs what it would without files.

mod built_in;
mod credentials;
mod files;
mod in_force;
mod mistakes;
mod neutron;
mod review;
mod rules;

pub(crate) use built_in::{BuiltIn, PROJECT_NAMES, Policy, PolicyTarget, Who};
pub(crate) use files::Files;
pub(crate) use in_force::{InForce, RequestPolicy};
pub(crate) use neutron::attributes_of;
pub(crate) use review::{Review, review};
pub(crate) use rules::Rules;
