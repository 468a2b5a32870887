//! An AMQP relay between a host and the broker, which loses, repeats, delays or reorders deliveries.
//!
//! It works on whole messages, so the connection stays valid and neither end can tell.

mod frames;
mod tags;

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use fastrand::Rng;
use isospin_lab::{Host, Lab};
use socket2::SockRef;

use self::{
    frames::{CHANNEL_CLOSE, Command, DELIVER, Reader},
    tags::Tags,
};
use crate::lock;

const PORT: u16 = 5669;
const DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mischief {
    Lose,
    Repeat,
    Delay,
    Reorder,
}

pub(crate) fn url() -> String {
    format!("rabbit://neutron:neutron@127.0.0.1:{PORT}/")
}

pub(crate) struct Relay {
    listener: TcpListener,
    faults: Arc<Mutex<Faults>>,
}

struct Faults {
    active: Vec<Mischief>,
    touched: u64,
    rng: Rng,
}

impl Relay {
    pub(crate) fn start(lab: &Lab, host: &Host, seed: u64) -> Result<Self> {
        let upstream = lab.broker_link(host).address();
        let faults = Arc::new(Mutex::new(Faults { active: Vec::new(), touched: 0, rng: Rng::with_seed(seed) }));
        host.enter(|| {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, PORT))?;
            let relay = Self { listener: listener.try_clone()?, faults: faults.clone() };
            thread::spawn(move || {
                for client in listener.incoming().map_while(Result::ok) {
                    let faults = faults.clone();
                    thread::spawn(move || join(&client, &TcpStream::connect(upstream)?, &faults));
                }
            });
            Ok(relay)
        })
    }

    /// Misbehaves for a while, and says how many messages that touched.
    pub(crate) fn misbehave(&self, mischief: Mischief, length: Duration) -> u64 {
        let before = {
            let mut faults = lock(&self.faults);
            faults.active.push(mischief);
            faults.touched
        };
        thread::sleep(length);
        let mut faults = lock(&self.faults);
        if let Some(index) = faults.active.iter().position(|&active| active == mischief) {
            faults.active.remove(index);
        }
        faults.touched - before
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // This fails the pending accept, which ends its thread.
        SockRef::from(&self.listener).shutdown(Shutdown::Both).ok();
    }
}

impl Faults {
    /// After how long each copy of the next message arrives.
    fn fate(&mut self) -> Vec<Duration> {
        let Some(&mischief) = self.rng.choice(&self.active) else { return vec![Duration::ZERO] };
        self.touched += 1;
        let sometime = DELAY.mul_f64(self.rng.f64());
        match mischief {
            Mischief::Lose => Vec::new(),
            Mischief::Repeat => vec![Duration::ZERO, sometime],
            Mischief::Delay => vec![DELAY],
            Mischief::Reorder => vec![sometime],
        }
    }
}

fn join(client: &TcpStream, broker: &TcpStream, faults: &Mutex<Faults>) -> io::Result<()> {
    client.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    let (to_broker, tags) = (Mutex::new(broker), Mutex::default());
    let close = |_: io::Result<()>| [client, broker].map(|end| end.shutdown(Shutdown::Both).is_ok());
    thread::scope(|scope| {
        scope.spawn(|| close(upwards(client, &to_broker, &tags)));
        close(downwards(broker, client, &to_broker, faults, &tags));
    });
    Ok(())
}

fn upwards(mut client: &TcpStream, broker: &Mutex<&TcpStream>, tags: &Mutex<Tags>) -> io::Result<()> {
    let mut protocol = [0; 8];
    client.read_exact(&mut protocol)?;
    lock(broker).write_all(&protocol)?;
    let mut reader = Reader::default();
    loop {
        for command in reader.read(client)? {
            let translated = lock(tags).translate(command);
            for command in translated {
                lock(broker).write_all(&command.0)?;
            }
        }
    }
}

fn downwards(
    broker: &TcpStream,
    mut client: &TcpStream,
    to_broker: &Mutex<&TcpStream>,
    faults: &Mutex<Faults>,
    tags: &Mutex<Tags>,
) -> io::Result<()> {
    // Each with when it is due, and whether it is a copy.
    let (mut reader, mut held) = (Reader::default(), Vec::<(Instant, Command, bool)>::new());
    let renumber = |delivery, is_copy| lock(tags).renumber(delivery, is_copy).0;
    loop {
        broker.set_read_timeout((!held.is_empty()).then_some(Duration::from_millis(20)))?;
        for command in reader.read(broker)? {
            if command.method().is_some_and(|method| CHANNEL_CLOSE.contains(&method)) {
                held.retain(|(_, late, _)| late.channel() != command.channel());
                lock(tags).close(command.channel());
            }
            let Some(tag) = command.tag().filter(|_| command.method() == Some(DELIVER)) else {
                client.write_all(&command.0)?;
                continue;
            };
            let fate = lock(faults).fate();
            if fate.is_empty() {
                lock(to_broker).write_all(&Command::ack(command.channel(), tag).0)?;
            }
            for (number, delay) in fate.into_iter().enumerate() {
                if delay.is_zero() {
                    client.write_all(&renumber(command.clone(), number > 0))?;
                } else {
                    held.push((Instant::now() + delay, command.clone(), number > 0));
                }
            }
        }
        held.sort_by_key(|(due, ..)| *due);
        let due = held.partition_point(|(due, ..)| *due <= Instant::now());
        for (_, delivery, is_copy) in held.drain(..due) {
            client.write_all(&renumber(delivery, is_copy))?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, channel: u8, payload: &[u8]) -> Vec<u8> {
        [&[kind, 0, channel, 0, 0, 0, payload.len() as u8], payload, &[0xce]].concat()
    }

    fn delivery(tag: u8) -> [Vec<u8>; 4] {
        let method = frame(1, 1, &[0, 60, 0, 60, 1, b'c', 0, 0, 0, 0, 0, 0, 0, tag, 0, 0, 0]);
        [method, frame(2, 1, &[0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3, 0, 0]), frame(3, 1, b"ab"), frame(3, 1, b"c")]
    }

    #[test]
    fn a_message_is_put_together_however_its_bytes_come() {
        let ([method, header, first, second], heartbeat) = (delivery(0), frame(8, 0, &[]));
        let bytes = [method, header, first, heartbeat.clone(), second].concat();
        for size in 1..=bytes.len() {
            let mut reader = Reader::default();
            let commands: Vec<_> = bytes.chunks(size).flat_map(|chunk| reader.read(chunk).unwrap()).collect();
            assert_eq!(commands, [Command(heartbeat.clone()), Command(delivery(0).concat())]);
        }
    }

    /// Sends one delivery through a relay that is up to `mischief`, and returns the client's and the broker's ends.
    fn relayed(mischief: Mischief) -> (TcpStream, TcpStream) {
        let pair = || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            (near, listener.accept().unwrap().0)
        };
        let ((mut client, from_client), (to_broker, mut broker)) = (pair(), pair());
        let faults = Mutex::new(Faults { active: vec![mischief], touched: 0, rng: Rng::with_seed(1) });
        thread::spawn(move || join(&from_client, &to_broker, &faults));
        client.write_all(b"AMQP\0\0\x09\x01").unwrap();
        expect(&mut broker, b"AMQP\0\0\x09\x01");
        broker.write_all(&delivery(9).concat()).unwrap();
        (client, broker)
    }

    fn expect(end: &mut TcpStream, bytes: &[u8]) {
        let mut read = vec![0; bytes.len()];
        end.read_exact(&mut read).unwrap();
        assert_eq!(read, bytes);
    }

    fn ack(tag: u8, is_multiple: bool) -> Vec<u8> {
        frame(1, 1, &[0, 60, 0, 80, 0, 0, 0, 0, 0, 0, 0, tag, is_multiple.into()])
    }

    #[test]
    fn the_broker_hears_one_receipt_for_a_lost_or_repeated_message() {
        let (mut client, mut broker) = relayed(Mischief::Lose);
        expect(&mut broker, &ack(9, false));
        broker.write_all(&frame(8, 0, &[])).unwrap();
        expect(&mut client, &frame(8, 0, &[]));

        for receipts in [[ack(2, false), ack(1, false)].concat(), ack(2, true)] {
            let (mut client, mut broker) = relayed(Mischief::Repeat);
            expect(&mut client, &[delivery(1).concat(), delivery(2).concat()].concat());
            client.write_all(&[receipts, frame(8, 0, &[])].concat()).unwrap();
            expect(&mut broker, &[ack(9, false), frame(8, 0, &[])].concat());
        }
    }
}
