//! What the targets share, and the parts of the program that they test. The program is no library, so its modules are
//! included by path, and much of what they hold goes unused here.
#![allow(unused)]

mod peer;
mod server;
#[path = "../../src/settings/mod.rs"]
mod settings;

use isospin_oslo::config::Config;
pub use peer::converse;
pub use server::rest::list;
use settings::{Program, Role, Settings};

/// Reads `text` as the configuration of each program, and says for how many it is valid.
pub fn configure(text: &str) -> usize {
    let mut config = Config::default();
    if let Err(error) = config.add_text("fuzz.conf".into(), text) {
        assert!(!error.to_string().is_empty());
        return 0;
    }
    let programs = [Program::Standalone, Program::Roles(Role::ALL.into())];
    let read = |program| Settings::from_config(program, &config).map_err(|error| error.to_string());
    programs.iter().filter_map(|program| read(program).ok()).count()
}
