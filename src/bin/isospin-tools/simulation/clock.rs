//! The paused clock, and the seeded order in which tasks wake.

use isospin_supervision::shuffle_wakes;

/// Runs `world` to its end, on a clock that moves only when nothing else can.
pub(super) fn simulate<T>(seed: u64, world: impl AsyncFnOnce() -> T) -> T {
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = runtime.expect("a runtime without I/O needs nothing that can fail");
    let _entered = runtime.enter();
    let tasks = tokio::task::LocalSet::new();
    tasks.spawn_local(shuffle_wakes(seed));
    runtime.block_on(tasks.run_until(world()))
}
