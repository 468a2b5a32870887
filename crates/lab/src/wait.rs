//! Waiting on conditions.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};

/// How long a wait lasts before it fails. It bounds a hang, and is no claim about speed.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `check` is true. An error from `check` means "not yet", and the last one is reported.
pub fn eventually(what: &str, mut check: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, || Ok(check()?.then_some(())))
}

/// Waits until `find` gives something, and returns it.
pub fn wait_for<T>(what: &str, find: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    wait_within(PATIENCE, what, find)
}

/// [`wait_for`] with a deadline of the caller's choice.
pub fn wait_within<T>(limit: Duration, what: &str, mut find: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        let last_error = match find() {
            Ok(Some(found)) => return Ok(found),
            Ok(None) => None,
            Err(error) => Some(error),
        };
        if start.elapsed() > limit {
            let message = format!("waited {limit:?} in vain for: {what}");
            return Err(match last_error {
                Some(error) => error.context(message),
                None => anyhow!(message),
            });
        }
        // Prompt for quick conditions, cheap for slow ones.
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
}

/// Fails unless `check` is true throughout `duration`.
pub fn holds_for(duration: Duration, what: &str, mut check: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    loop {
        let over = start.elapsed() >= duration;
        let holds = check().with_context(|| format!("checking that {what}"))?;
        ensure!(holds, "no longer true after {:?}: {what}", start.elapsed());
        if over {
            return Ok(());
        }
        sleep(Duration::from_millis(100));
    }
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[test]
    fn a_failed_wait_names_the_condition_and_the_last_error() {
        let error = wait_within::<()>(Duration::ZERO, "rain", || bail!("no clouds")).unwrap_err();
        assert_eq!(format!("{error:#}"), "waited 0ns in vain for: rain: no clouds");
    }

    #[test]
    fn a_condition_that_lapses_does_not_hold() {
        let mut answers = [true, false].into_iter();
        assert!(holds_for(PATIENCE, "it", || Ok(answers.next() == Some(true))).is_err());
    }
}
