//! The L3 agent, with real packets between guests and the lab's outside host.

mod following;
mod ha;
mod pair;
mod recovery;
mod site;
mod stock;
mod traffic;

use isospin_lab::{Builder, Lab, Role};

fn standalone() -> Builder {
    Lab::standalone(env!("CARGO_BIN_EXE_isospin")).role(Role::L3, &[1])
}
