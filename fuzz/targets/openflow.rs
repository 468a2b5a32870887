//! What a bridge sends. The first byte says what the rest is: the stream itself, or the records of one kind of reply.
#![no_main]

use isospin_ovs::{Change, OpenFlow, Timeouts};

const FLOWS: u8 = 1;
const GROUPS: u8 = 7;
const METERS: u8 = 10;
const MONITOR: u8 = 16;
const MULTIPART_REPLY: u8 = 19;
const BARRIER_REPLY: u8 = 21;

fn message(kind: u8, xid: u8, body: &[u8]) -> Vec<u8> {
    let [high, low] = (8 + body.len() as u16).to_be_bytes();
    [&[5, kind, high, low, 0, 0, 0, xid], body].concat()
}

/// Gives the one record its length, which the fuzzer would seldom get right.
fn reply(subject: u8, record: &[u8]) -> Vec<u8> {
    let body = [&[0, subject, 0, 0, 0, 0, 0, 0], &(2 + record.len() as u16).to_be_bytes()[..], record].concat();
    [message(MULTIPART_REPLY, 3, &body), message(BARRIER_REPLY, 4, &[])].concat()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&subject, rest)) = data.split_first().filter(|_| data.len() < 60_000) else { return };
    let answer = if [FLOWS, GROUPS, METERS, MONITOR].contains(&subject) { reply(subject, rest) } else { rest.to_vec() };
    isospin_fuzz::converse([message(BARRIER_REPLY, 2, &[]), answer], async |stream| {
        let bridge = OpenFlow::over(stream, "the fuzzer", Timeouts::default()).await.unwrap();
        let changes = match subject {
            GROUPS => bridge.groups().await.map(|groups| Vec::from_iter(groups.into_iter().map(Change::SetGroup))),
            METERS => bridge.meters().await.map(|meters| Vec::from_iter(meters.into_iter().map(Change::SetMeter))),
            MONITOR => {
                let Ok(mut monitor) = bridge.monitor().await else { return };
                return drop(format!("{:?}", monitor.next().await));
            }
            _ => bridge.flows(None).await.map(|flows| Vec::from_iter(flows.into_iter().map(Change::Add))),
        };
        // Whatever has been read gets printed, and may be written back.
        let changes = changes.map_err(|error| error.to_string()).unwrap_or_default();
        changes.iter().for_each(|change| drop(change.to_string()));
        let _ = bridge.commit(&changes).await;
    });
});
