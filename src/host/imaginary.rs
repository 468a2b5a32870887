//! Keeps a simulated agent off the real machine: it takes no lock, asks the kernel nothing, and has its files in memory.

use std::{cell::RefCell, collections::BTreeMap, path::PathBuf};

pub(crate) type Files = BTreeMap<PathBuf, Vec<u8>>;

thread_local! {
    static FILES: RefCell<Option<Files>> = const { RefCell::new(None) };
}

/// Makes this thread's machine an imaginary one, with no files.
pub(crate) fn begin() {
    FILES.set(Some(Files::new()));
}

/// Whether this thread's agents are simulated.
pub(crate) fn is_on() -> bool {
    FILES.with_borrow(Option::is_some)
}

/// `None` on a real machine.
pub(crate) fn with_files<T>(work: impl FnOnce(&mut Files) -> T) -> Option<T> {
    FILES.with_borrow_mut(|files| files.as_mut().map(work))
}
