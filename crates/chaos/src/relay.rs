//! An AMQP relay between a host and the broker, which loses, repeats, delays or reorders deliveries.
//!
//! It works on whole messages, so the connection stays valid and neither end can tell.

use std::{
    collections::HashMap,
    io::{self, ErrorKind, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use fastrand::Rng;
use isospin_lab::{Host, Lab};
use socket2::SockRef;

use crate::lock;

const PORT: u16 = 5669;
/// Marks the delivery tag of a copy, which the broker must never see acknowledged.
const COPY: u8 = 0x40;
const DELAY: Duration = Duration::from_secs(2);

const FRAME_HEAD: usize = 7;
const ARGUMENTS: usize = FRAME_HEAD + 4;
const CHANNEL_CLOSE: [(u8, u8); 2] = [(20, 40), (20, 41)];
const DELIVER: (u8, u8) = (60, 60);
/// Publish, return, deliver and get-ok.
const WITH_CONTENT: [(u8, u8); 4] = [(60, 40), (60, 50), DELIVER, (60, 71)];
/// Ack, reject and nack.
const RECEIPTS: [(u8, u8); 3] = [(60, 80), (60, 90), (60, 120)];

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
    orders: Arc<Mutex<Orders>>,
}

struct Orders {
    active: Vec<Mischief>,
    touched: u64,
    rng: Rng,
}

impl Relay {
    pub(crate) fn start(lab: &Lab, host: &Host, seed: u64) -> Result<Self> {
        let upstream = lab.broker_link(host).address();
        let orders = Arc::new(Mutex::new(Orders { active: Vec::new(), touched: 0, rng: Rng::with_seed(seed) }));
        host.enter(|| {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, PORT))?;
            let relay = Self { listener: listener.try_clone()?, orders: orders.clone() };
            thread::spawn(move || {
                for client in listener.incoming().map_while(Result::ok) {
                    let orders = orders.clone();
                    thread::spawn(move || join(&client, &TcpStream::connect(upstream)?, &orders));
                }
            });
            Ok(relay)
        })
    }

    /// Misbehaves for a while, and says how many messages that touched.
    pub(crate) fn misbehave(&self, mischief: Mischief, length: Duration) -> u64 {
        let before = {
            let mut orders = lock(&self.orders);
            orders.active.push(mischief);
            orders.touched
        };
        thread::sleep(length);
        let mut orders = lock(&self.orders);
        if let Some(index) = orders.active.iter().position(|&active| active == mischief) {
            orders.active.remove(index);
        }
        orders.touched - before
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // This fails the pending accept, which ends its thread.
        SockRef::from(&self.listener).shutdown(Shutdown::Both).ok();
    }
}

impl Orders {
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

fn join(client: &TcpStream, broker: &TcpStream, orders: &Mutex<Orders>) -> io::Result<()> {
    client.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    let to_broker = Mutex::new(broker);
    let close = |_: io::Result<()>| [client, broker].map(|end| end.shutdown(Shutdown::Both).is_ok());
    thread::scope(|scope| {
        scope.spawn(|| close(upwards(client, &to_broker)));
        close(downwards(broker, client, &to_broker, orders));
    });
    Ok(())
}

fn upwards(mut client: &TcpStream, broker: &Mutex<&TcpStream>) -> io::Result<()> {
    let mut protocol = [0; 8];
    client.read_exact(&mut protocol)?;
    lock(broker).write_all(&protocol)?;
    let mut reader = Reader::default();
    loop {
        for command in reader.read(client)? {
            let is_receipt = command.method().is_some_and(|method| RECEIPTS.contains(&method));
            if !(is_receipt && command.0.get(ARGUMENTS) == Some(&COPY)) {
                lock(broker).write_all(&command.0)?;
            }
        }
    }
}

fn downwards(
    broker: &TcpStream,
    mut client: &TcpStream,
    to_broker: &Mutex<&TcpStream>,
    orders: &Mutex<Orders>,
) -> io::Result<()> {
    let (mut reader, mut held) = (Reader::default(), Vec::<(Instant, Command)>::new());
    loop {
        broker.set_read_timeout((!held.is_empty()).then_some(Duration::from_millis(20)))?;
        for mut command in reader.read(broker)? {
            if command.method().is_some_and(|method| CHANNEL_CLOSE.contains(&method)) {
                held.retain(|(_, late)| late.channel() != command.channel());
            }
            let Some(tag) = command.delivery_tag() else {
                client.write_all(&command.0)?;
                continue;
            };
            let fate = lock(orders).fate();
            if fate.is_empty() {
                let ack =
                    [&[1], &command.channel()[..], &[0, 0, 0, 13, 0, 60, 0, 80], &command.0[tag..tag + 8], &[0, 0xce]];
                lock(to_broker).write_all(&ack.concat())?;
            }
            for delay in fate {
                if delay.is_zero() {
                    client.write_all(&command.0)?;
                } else {
                    held.push((Instant::now() + delay, command.clone()));
                }
                command.0[tag] = COPY;
            }
        }
        held.sort_by_key(|(due, _)| *due);
        let due = held.partition_point(|(due, _)| *due <= Instant::now());
        held.drain(..due).try_for_each(|(_, command)| client.write_all(&command.0))?;
    }
}

/// A frame, with the frames of its content if it has any.
#[derive(Debug, Clone, PartialEq)]
struct Command(Vec<u8>);

impl Command {
    fn channel(&self) -> [u8; 2] {
        [self.0[1], self.0[2]]
    }

    fn method(&self) -> Option<(u8, u8)> {
        match self.0[..] {
            [1, _, _, _, _, _, _, 0, class, 0, method, ..] => Some((class, method)),
            _ => None,
        }
    }

    /// Where the tag is, if this is a delivery.
    fn delivery_tag(&self) -> Option<usize> {
        let consumer_tag = self.0.get(ARGUMENTS).filter(|_| self.method() == Some(DELIVER))?;
        Some(ARGUMENTS + 1 + usize::from(*consumer_tag)).filter(|tag| tag + 8 <= self.0.len())
    }
}

#[derive(Default)]
struct Reader {
    bytes: Vec<u8>,
    /// By channel, with the bytes of body that are still to come.
    unfinished: HashMap<[u8; 2], (Command, u64)>,
}

impl Reader {
    /// The commands that one read completes. A timeout completes none.
    fn read(&mut self, mut from: impl Read) -> io::Result<Vec<Command>> {
        let mut buffer = [0; 16 * 1024];
        match from.read(&mut buffer) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(length) => self.bytes.extend_from_slice(&buffer[..length]),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
        let mut commands = Vec::new();
        while let [_, _, _, a, b, c, d, ref rest @ ..] = self.bytes[..]
            && let length = u32::from_be_bytes([a, b, c, d]) as usize
            && rest.len() > length
        {
            let later = self.bytes.split_off(FRAME_HEAD + length + 1);
            let frame = Command(std::mem::replace(&mut self.bytes, later));
            commands.extend(self.assemble(frame, length));
        }
        Ok(commands)
    }

    fn assemble(&mut self, frame: Command, length: usize) -> Option<Command> {
        let channel = frame.channel();
        if frame.method().is_some_and(|method| WITH_CONTENT.contains(&method)) {
            self.unfinished.insert(channel, (frame, 0));
            return None;
        }
        let Some((command, left)) = self.unfinished.get_mut(&channel) else { return Some(frame) };
        *left = match frame.0[0] {
            2 => u64::from_be_bytes(*frame.0.get(ARGUMENTS..)?.first_chunk()?),
            _ => left.saturating_sub(length as u64),
        };
        command.0.extend_from_slice(&frame.0);
        if *left > 0 { None } else { self.unfinished.remove(&channel).map(|(command, _)| command) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, channel: u8, payload: &[u8]) -> Vec<u8> {
        [&[kind, 0, channel, 0, 0, 0, payload.len() as u8], payload, &[0xce]].concat()
    }

    fn delivery(first_byte_of_tag: u8) -> [Vec<u8>; 4] {
        let method = frame(1, 1, &[0, 60, 0, 60, 1, b'c', first_byte_of_tag, 0, 0, 0, 0, 0, 0, 9, 0, 0, 0]);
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
        let orders = Mutex::new(Orders { active: vec![mischief], touched: 0, rng: Rng::with_seed(1) });
        thread::spawn(move || join(&from_client, &to_broker, &orders));
        client.write_all(b"AMQP\0\0\x09\x01").unwrap();
        expect(&mut broker, b"AMQP\0\0\x09\x01");
        broker.write_all(&delivery(0).concat()).unwrap();
        (client, broker)
    }

    fn expect(end: &mut TcpStream, bytes: &[u8]) {
        let mut read = vec![0; bytes.len()];
        end.read_exact(&mut read).unwrap();
        assert_eq!(read, bytes);
    }

    fn ack(first_byte_of_tag: u8) -> Vec<u8> {
        frame(1, 1, &[0, 60, 0, 80, first_byte_of_tag, 0, 0, 0, 0, 0, 0, 9, 0])
    }

    #[test]
    fn the_broker_hears_one_receipt_for_a_lost_or_repeated_message() {
        let (mut client, mut broker) = relayed(Mischief::Lose);
        expect(&mut broker, &ack(0));
        broker.write_all(&frame(8, 0, &[])).unwrap();
        expect(&mut client, &frame(8, 0, &[]));

        let (mut client, mut broker) = relayed(Mischief::Repeat);
        expect(&mut client, &[delivery(0).concat(), delivery(COPY).concat()].concat());
        client.write_all(&[ack(COPY), ack(0)].concat()).unwrap();
        expect(&mut broker, &ack(0));
    }
}
