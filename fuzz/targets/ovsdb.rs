//! What ovsdb-server sends. Each line of the input answers one request: the monitor's, and then a transaction's.
#![no_main]

use isospin_ovs::{Ovsdb, Timeouts, Transaction};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    isospin_fuzz::converse(data.split(|&byte| byte == b'\n').map(<[u8]>::to_vec), async |stream| {
        let Ok(ovsdb) = Ovsdb::over(stream, "the fuzzer", Timeouts::default()).await else { return };
        let _ = ovsdb.apply(Transaction::new()).await.map_err(|error| error.to_string());
        ovsdb.read(|replica| {
            for interface in replica.interfaces.iter() {
                let _ = (interface.number(), replica.port_of(interface).and_then(|port| replica.bridge_of(port)));
            }
        });
    });
});
