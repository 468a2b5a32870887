//! A result in parts, as it travels between two isospin ends so that no broker's limit applies to it.
//!
//! A part is [`MARK`], a line of JSON that places it, and a piece of the result's JSON text.

use serde::{Deserialize, Serialize};

const MARK: &[u8] = b"isospin-part ";
/// Small enough for other calls' replies to pass between the parts of a long one.
const PART_BYTES: usize = 256 << 10;
/// What a caller is prepared to hold.
pub(super) const LONGEST_RESULT: usize = 1 << 30;

#[derive(Serialize, Deserialize)]
pub(super) struct Place {
    pub msg_id: String,
    /// Tells the answers apart when two servers have handled the call.
    answer: u32,
    offset: usize,
    total: usize,
}

pub(super) struct Part {
    pub place: Place,
    piece: Vec<u8>,
}

impl Part {
    /// `None` for anything else, such as a reply in oslo.messaging's format.
    pub(super) fn decode(body: &[u8]) -> Option<Self> {
        let body = body.strip_prefix(MARK)?;
        let (place, piece) = body.split_at(body.iter().position(|&byte| byte == b'\n')? + 1);
        Some(Self { place: serde_json::from_slice(place).ok()?, piece: piece.to_vec() })
    }
}

/// The message bodies, each made when it is asked for.
pub(super) fn split<'a>(msg_id: &'a str, result: &'a [u8]) -> impl Iterator<Item = Vec<u8>> + Send + 'a {
    let answer = fastrand::u32(..);
    (0..result.len()).step_by(PART_BYTES).map(move |offset| {
        let place = Place { msg_id: msg_id.to_owned(), answer, offset, total: result.len() };
        let place = serde_json::to_vec(&place).expect("text and numbers are JSON");
        [MARK, &place, b"\n", &result[offset..result.len().min(offset + PART_BYTES)]].concat()
    })
}

/// Joins the answer that began last. An earlier one is from a server that died or stalled while it was sending.
#[derive(Default)]
pub(super) struct Joiner {
    answer: Option<u32>,
    joined: Vec<u8>,
}

impl Joiner {
    /// The result, once this part completes it. A part that comes twice or after a gap is ignored.
    pub(super) fn add(&mut self, Part { place, piece }: Part) -> Option<Vec<u8>> {
        if place.offset == 0 && self.answer != Some(place.answer) && place.total <= LONGEST_RESULT {
            *self = Self { answer: Some(place.answer), joined: Vec::with_capacity(place.total) };
        }
        if self.answer != Some(place.answer) || place.offset != self.joined.len() {
            return None;
        }
        self.joined.extend_from_slice(&piece);
        (self.joined.len() >= place.total.min(LONGEST_RESULT)).then(|| std::mem::take(&mut self.joined))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_a_broken_off_answer_do_not_spoil_the_result() {
        let (first, second) = (vec![b'1'; 3 * PART_BYTES], vec![b'\n'; 2 * PART_BYTES + 1]);
        let (old, new) = (Vec::from_iter(split("7", &first)), Vec::from_iter(split("7", &second)));
        let mut joiner = Joiner::default();
        for body in [&old[0], &new[0], &old[1], &new[0], &new[2], &new[1], &new[1], &old[2]] {
            assert!(joiner.add(Part::decode(body).unwrap()).is_none());
        }
        assert!(joiner.add(Part::decode(&new[2]).unwrap()) == Some(second));
    }
}
