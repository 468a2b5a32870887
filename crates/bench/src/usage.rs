//! The CPU time and memory of a lab's processes.

use std::{
    collections::BTreeMap,
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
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

    /// The proportional set size in MiB, in which a page that several processes share is divided among them. The
    /// pages of their own programs are not shared with any other process of the lab, as on a host of their own.
    pub(crate) fn pss(&self) -> Result<f64> {
        let (mut rest, mut programs) = (0.0, BTreeMap::<_, (f64, f64)>::new());
        for (program, maps) in self.maps()? {
            let is_own = |file: &str| file == program;
            rest += mib(&maps, "Pss:", |file| !is_own(file));
            let (shares, largest) = programs.entry(program.clone()).or_default();
            (*shares, *largest) = (*shares + mib(&maps, "Pss:", is_own), largest.max(mib(&maps, "Rss:", is_own)));
        }
        Ok(rest + programs.into_values().map(|(shares, largest)| shares.max(largest)).sum::<f64>())
    }

    /// The memory that no file backs, in MiB: heaps, stacks and what the loader has changed.
    pub(crate) fn anonymous(&self) -> Result<f64> {
        Ok(self.maps()?.iter().map(|(_, maps)| mib(maps, "Anonymous:", |_| true)).sum())
    }

    /// Each process's program and `smaps`. A short-lived helper may have gone.
    fn maps(&self) -> Result<Vec<(String, String)>> {
        let read = |pid: &Pid| {
            let program = fs::read_link(format!("/proc/{pid}/exe")).ok()?.to_string_lossy().into_owned();
            Some((program, fs::read_to_string(format!("/proc/{pid}/smaps")).ok()?))
        };
        let all = Vec::from_iter(self.0.iter().filter_map(read));
        ensure!(!all.is_empty(), "the processes have ended");
        Ok(all)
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

/// Adds up a field of `smaps` over the mappings whose file is `wanted`.
fn mib(maps: &str, field: &str, wanted: impl Fn(&str) -> bool) -> f64 {
    let (mut counts, mut kib) = (false, 0.0);
    for (first, rest) in maps.lines().filter_map(|line| line.split_once(' ')) {
        if !first.ends_with(':') {
            counts = wanted(rest.find('/').map_or("", |start| &rest[start..]));
        } else if counts && first == field {
            kib += rest.trim().trim_end_matches(" kB").parse().unwrap_or(0.0);
        }
    }
    kib / 1024.0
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

#[test]
fn memory_is_added_up_by_file() {
    let maps = "5500-5600 r-xp 0000 fe:00 12   /my bin/agent\nRss:   4096 kB\nPss:   1024 kB\nPss_Dirty:   8 kB\n\
                5600-5700 rw-p 0000 00:00 0    [heap]\nRss:   512 kB\nPss:   512 kB\n";
    assert_eq!([mib(maps, "Rss:", |file| file == "/my bin/agent"), mib(maps, "Pss:", |_| true)], [4.0, 1.5]);
}
