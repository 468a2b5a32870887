use isospin_lab::{Lab, Result};

use crate::ISOSPIN;

/// The tables of `br-int` in the order in which a starting stock agent removes other agents' flows from them.
const CLEANED: [u8; 25] =
    [0, 1, 2, 3, 4, 23, 24, 25, 61, 30, 31, 58, 59, 60, 62, 71, 72, 73, 77, 78, 81, 82, 91, 92, 93];

/// Plays a returning stock agent by hand, one step at a time. tests/interop_swap has the real one.
#[test]
fn traffic_flows_at_each_step_of_a_stock_agents_clean_up() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let node = lab.node(1);
    let network = lab.api().network("198.19.0.0/24")?;
    let (a, b) = (lab.boot(1, &network)?, lab.boot(1, &network)?);
    let ping = a.stream_ping(b.ip())?;
    lab.server().stop()?;

    let dump = node.ofctl("dump-flows br-int table=23")?;
    let ours = dump.split([' ', ',']).find(|word| word.starts_with("cookie=")).unwrap();
    let defaults = ["priority=0,actions=goto_table:58", "table=58,priority=0,actions=goto_table:59"];
    let more = ["table=59,priority=0,actions=goto_table:60", "table=60,priority=1,actions=NORMAL"];
    let added = [&defaults[..], &more, &["table=62,priority=3,actions=NORMAL"]].concat();
    let added = added.iter().map(|flow| format!("add-flow br-int cookie=1,{flow}"));
    for step in added.chain(CLEANED.map(|table| format!("del-flows br-int table={table},{ours}/-1"))) {
        node.ofctl(&step)?;
        node.flush_datapath()?;
        ping.wait_flowing().map_err(|error| error.context(step))?;
    }
    ping.stop().lossless()
}
