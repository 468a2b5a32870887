//! As much of AMQP's framing as it takes to find deliveries and their receipts.

use std::{
    collections::HashMap,
    io::{self, ErrorKind, Read},
};

const FRAME_HEAD: usize = 7;
const ARGUMENTS: usize = FRAME_HEAD + 4;
pub(super) const CHANNEL_CLOSE: [(u8, u8); 2] = [(20, 40), (20, 41)];
pub(super) const DELIVER: (u8, u8) = (60, 60);
const ACK: (u8, u8) = (60, 80);
const REJECT: (u8, u8) = (60, 90);
const NACK: (u8, u8) = (60, 120);
/// Publish, return, deliver and get-ok.
const WITH_CONTENT: [(u8, u8); 4] = [(60, 40), (60, 50), DELIVER, (60, 71)];

/// A frame, with the frames of its content if it has any.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Command(pub Vec<u8>);

impl Command {
    pub(super) fn channel(&self) -> [u8; 2] {
        [self.0[1], self.0[2]]
    }

    pub(super) fn method(&self) -> Option<(u8, u8)> {
        match self.0[..] {
            [1, _, _, _, _, _, _, 0, class, 0, method, ..] => Some((class, method)),
            _ => None,
        }
    }

    /// `None` unless this is a delivery or a receipt.
    pub(super) fn tag(&self) -> Option<u64> {
        Some(u64::from_be_bytes(*self.0.get(self.tag_offset()?..)?.first_chunk()?))
    }

    pub(super) fn with_tag(mut self, tag: u64) -> Self {
        if let Some(offset) = self.tag_offset() {
            self.0[offset..offset + 8].copy_from_slice(&tag.to_be_bytes());
        }
        self
    }

    fn tag_offset(&self) -> Option<usize> {
        match self.method()? {
            DELIVER => Some(ARGUMENTS + 1 + usize::from(*self.0.get(ARGUMENTS)?)),
            ACK | REJECT | NACK => Some(ARGUMENTS),
            _ => None,
        }
    }

    pub(super) fn ack(channel: [u8; 2], tag: u64) -> Self {
        Self([&[1], &channel[..], &[0, 0, 0, 13, 0, ACK.0, 0, ACK.1], &tag.to_be_bytes(), &[0, 0xce]].concat())
    }

    /// Makes a receipt stand for its own delivery alone, and says whether it stood for the earlier ones too.
    pub(super) fn take_multiple(&mut self) -> bool {
        let is_multiple = self.method() != Some(REJECT) && self.0[ARGUMENTS + 8] & 1 == 1;
        self.0[ARGUMENTS + 8] ^= u8::from(is_multiple);
        is_multiple
    }
}

#[derive(Default)]
pub(super) struct Reader {
    bytes: Vec<u8>,
    /// By channel, with the bytes of body that are still to come.
    unfinished: HashMap<[u8; 2], (Command, u64)>,
}

impl Reader {
    /// The commands that one read completes. A timeout completes none.
    pub(super) fn read(&mut self, mut from: impl Read) -> io::Result<Vec<Command>> {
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
