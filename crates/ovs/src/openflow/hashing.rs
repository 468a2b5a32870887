//! Select groups that hash on chosen fields. Only OpenFlow 1.5 can name those, so they have a connection of their own.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::Path,
};

use bytes::BufMut;

use super::{
    action_codec::{decode_actions, encode_actions},
    client::OpenFlow,
    field::{Field, HAS_MASK, OfPort},
    flow::{Bucket, GroupKind},
    message::{self, GROUP_ADD_OR_MODIFY, Version, kind, multipart},
    wire::{Reader, Writer, set_length},
};
use crate::{Result, Timeouts};

const ALL_BUCKETS: u32 = u32::MAX;
const ALL_GROUPS: u32 = 0xffff_fffc;
const WEIGHT: u16 = 0;
const WATCH_PORT: u16 = 1;
const EXPERIMENTER: u16 = 0xffff;
/// Netronome's id and its selection property, padding, the method's name, and a hash basis of 0.
const HASH_METHOD: &[u8; 36] = b"\0\0\x15\x4d\0\0\0\x01\0\0\0\0hash\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

/// A group that gives each packet to one live bucket.
///
/// Every bucket draws a score from its id and the packet's `fields`, and the highest wins. So a bucket that dies or
/// returns moves only its own share, and switches with the same ids choose alike.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HashGroup {
    pub id: u32,
    /// Those that a packet lacks are left out of its hash.
    pub fields: BTreeSet<Field>,
    /// By id, which is at most `0xffffff00`.
    pub buckets: BTreeMap<u32, Bucket>,
}

/// An OpenFlow 1.5 connection to a bridge, whose `protocols` must be empty or include `OpenFlow15`.
#[derive(Clone)]
pub struct HashGroups(OpenFlow);

impl HashGroups {
    /// Connects to a bridge's management socket.
    pub async fn connect(socket: &Path, timeouts: Timeouts) -> Result<Self> {
        OpenFlow::connect_in(Version::V1_5, socket, timeouts).await.map(Self)
    }

    /// Adds a group, or replaces the one with its id, and waits for the switch to confirm it.
    pub async fn set(&self, group: &HashGroup) -> Result<()> {
        let request = |out: &mut _, xid| message::message(out, kind::GROUP_MOD, xid, |out| group.encode(out));
        self.0.request("set a group", request).await.map(drop)
    }

    /// The groups that hash on whole fields which we know. [`OpenFlow::groups`] lists the others too.
    pub async fn all(&self) -> Result<Vec<HashGroup>> {
        let all_groups = |out: &mut Vec<u8>| out.put_u64(u64::from(ALL_GROUPS) << 32);
        let groups = self.0.dump("list groups", multipart::GROUPS, all_groups, HashGroup::decode).await?;
        Ok(groups.into_iter().flatten().collect())
    }
}

impl HashGroup {
    fn encode(&self, out: &mut Vec<u8>) {
        let mut buckets = Vec::new();
        for (&id, bucket) in &self.buckets {
            encode_bucket(id, bucket, &mut buckets);
        }
        out.put_u16(GROUP_ADD_OR_MODIFY);
        out.put_slice(&[GroupKind::Select as u8, 0]);
        out.put_u32(self.id);
        out.put_u16(buckets.len() as u16);
        out.zeros(2);
        out.put_u32(ALL_BUCKETS);
        out.put_slice(&buckets);
        out.property(EXPERIMENTER, |out| {
            out.put_slice(HASH_METHOD);
            for field in &self.fields {
                out.put_u32(field.header(false));
                out.put_bytes(0xff, field.bytes());
            }
        });
    }

    fn decode(mut record: Reader) -> Result<Option<Self>> {
        let (_kind, id, length, _padding) = (record.take(2)?, record.u32()?, record.u16()?, record.take(6)?);
        let (mut list, mut buckets) = (Reader(record.take(length.into())?), BTreeMap::new());
        while !list.is_empty() {
            let (id, bucket) = decode_bucket(list.record(0)?)?;
            buckets.insert(id, bucket);
        }
        let method = properties(record)?.remove(&EXPERIMENTER);
        let fields = method.and_then(|method| decode_fields(Reader(method.0.strip_prefix(HASH_METHOD)?)));
        Ok(fields.map(|fields| Self { id, fields, buckets }))
    }
}

fn encode_bucket(id: u32, bucket: &Bucket, out: &mut Vec<u8>) {
    let (start, mut actions) = (out.len(), Vec::new());
    encode_actions(&bucket.actions, &mut actions);
    out.zeros(2);
    out.put_u16(actions.len() as u16);
    out.put_u32(id);
    out.put_slice(&actions);
    out.record(WEIGHT, |out| out.put_u16(bucket.weight));
    if let Some(port) = bucket.watch {
        out.record(WATCH_PORT, |out| out.put_u32(port.0));
    }
    set_length(out, start, 0);
}

fn decode_bucket(mut record: Reader) -> Result<(u32, Bucket)> {
    let (_length, length, id) = (record.u16()?, record.u16()?, record.u32()?);
    let actions = decode_actions(Reader(record.take(length.into())?))?;
    let mut properties = properties(record)?;
    let weight = properties.get_mut(&WEIGHT).map_or(Ok(0), Reader::u16)?;
    let watch = properties.get_mut(&WATCH_PORT).map(Reader::u32).transpose()?.map(OfPort);
    Ok((id, Bucket { weight, watch, actions }))
}

/// Each field comes with its mask in the place of a value.
fn decode_fields(mut list: Reader) -> Option<BTreeSet<Field>> {
    let mut fields = BTreeSet::new();
    while !list.is_empty() {
        let field = Field::from_header(list.u32().ok().filter(|header| header & HAS_MASK == 0)?)?;
        let whole = list.uint(field.bytes()).ok()? & field.full_mask() == field.full_mask();
        fields.insert(whole.then_some(field)?);
    }
    Some(fields)
}

/// The body of each property, by type.
fn properties(mut list: Reader<'_>) -> Result<BTreeMap<u16, Reader<'_>>> {
    let mut found = BTreeMap::new();
    while !list.is_empty() {
        let mut property = list.record(2)?;
        let length = property.0.len();
        list.take(length.next_multiple_of(8) - length)?;
        let (kind, _length) = (property.u16()?, property.u16()?);
        found.insert(kind, property);
    }
    Ok(found)
}

impl fmt::Display for HashGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = Vec::from_iter(self.fields.iter().map(Field::to_string)).join(",");
        write!(f, "group_id={},type=select,selection_method=hash,fields({fields})", self.id)?;
        self.buckets
            .iter()
            .try_for_each(|(id, bucket)| write!(f, ",bucket=bucket_id:{id},weight:{},{bucket}", bucket.weight))
    }
}
