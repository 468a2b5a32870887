//! The CPU time and memory of a lab's processes.

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use isospin_lab::{Pid, Process};
use nix::libc;

use crate::timing::LIMIT;

/// Processes that are measured together, with their workers. Daemons that they started, such as dnsmasq, are not in it.
pub(crate) struct Usage(Vec<Pid>);

impl Usage {
    pub(crate) fn of(processes: impl IntoIterator<Item = Process>) -> Result<Self> {
        let mut pids = Vec::new();
        for process in processes {
            process.pid()?;
            pids.extend(process.family()?);
        }
        Ok(Self(pids))
    }

    /// Seconds of CPU so far.
    pub(crate) fn cpu(&self) -> f64 {
        self.0.iter().filter_map(|&pid| cpu_time(pid)).sum::<Duration>().as_secs_f64()
    }

    /// The proportional set size in MiB, in which a page that several processes share is divided among them.
    pub(crate) fn pss(&self) -> Result<f64> {
        self.memory("Pss:")
    }

    /// The resident set size in MiB.
    pub(crate) fn rss(&self) -> Result<f64> {
        self.memory("Rss:")
    }

    fn memory(&self, field: &str) -> Result<f64> {
        let kib = |pid: &Pid| {
            let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
            rollup.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?.parse::<f64>().ok()
        };
        // A short-lived helper may have gone.
        let total = self.0.iter().filter_map(kib).reduce(|a, b| a + b);
        Ok(total.context("the processes have ended")? / 1024.0)
    }

    /// Waits until they have used less than a tenth of a core for `window`.
    pub(crate) fn settle(&self, window: Duration) -> Result<()> {
        const STEPS: u32 = 4;
        let start = Instant::now();
        let mut readings = vec![self.cpu()];
        loop {
            sleep(window / STEPS);
            let now = self.cpu();
            if readings
                .iter()
                .rev()
                .nth(STEPS as usize - 1)
                .is_some_and(|then| now - then < window.as_secs_f64() / 10.0)
            {
                return Ok(());
            }
            readings.push(now);
            ensure!(start.elapsed() < LIMIT, "the lab is still busy after {LIMIT:?}");
        }
    }
}

/// From the process's CPU clock, since `/proc` counts in hundredths of a second or leaves out threads that have ended.
fn cpu_time(pid: Pid) -> Option<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call only writes to the local variable that it is given.
    let read = unsafe {
        libc::clock_getcpuclockid(pid.id().cast_signed(), &raw mut clock) == 0
            && libc::clock_gettime(clock, &raw mut time) == 0
    };
    read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
