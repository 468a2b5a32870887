//! oslo.policy: its files, the grammar of its rules, and their verdicts, with the checks that Neutron adds.
//!
//! What oslo.policy logs and then treats as a denial, such as a rule that does not parse, is an error here. Which rules
//! exist, and when each is asked, is the caller's business.

mod check;
mod file;
mod grammar;
mod template;
#[cfg(test)]
mod tests;
mod verdict;

pub use check::{Check, Wanted};
pub use file::{Entry, SyntaxError, read_entries};
pub use grammar::parse;
pub use template::Template;
pub use verdict::{Question, verdict};
