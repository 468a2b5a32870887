//! The run's clock, its progress on standard error, and the report that it fills.

use std::{
    fmt::Display,
    io::{self, Write},
    sync::Mutex,
    time::Instant,
};

use crate::{
    lock,
    report::{Check, Report, Violation},
};

pub(crate) struct Journal {
    began: Instant,
    report: Mutex<Report>,
}

impl Journal {
    pub(crate) fn new(report: Report) -> Self {
        Self { began: Instant::now(), report: Mutex::new(report) }
    }

    /// Seconds since the run began.
    pub(crate) fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    pub(crate) fn say(&self, text: impl Display) {
        writeln!(io::stderr(), "{:7.1}  {text}", self.now()).ok();
    }

    pub(crate) fn record<T>(&self, change: impl FnOnce(&mut Report) -> T) -> T {
        change(&mut lock(&self.report))
    }

    pub(crate) fn violation(&self, check: Check, detail: String) {
        self.say(format_args!("VIOLATION of \"{}\": {detail}", check.promise()));
        let violation = Violation { at: self.now(), check, detail };
        self.record(|report| report.violations.push(violation));
    }

    pub(crate) fn is_clean(&self) -> bool {
        self.record(|report| report.violations.is_empty())
    }
}
