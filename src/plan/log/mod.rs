//! Security group logs on the host: which ports they cover, what the switch reports, and what is written of it.

mod limiter;
mod line;
mod logs;
mod report;
#[cfg(test)]
mod tests;

pub(crate) use limiter::Limiter;
pub(crate) use line::line;
pub(crate) use logs::{Logs, Selection};
pub(crate) use report::{CONTROLLER_ID, Limits, Report, Verdict, read_meter_id};
