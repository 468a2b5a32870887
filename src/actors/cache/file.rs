//! The disk copy's file: one JSON object, and then a line for each port that is held only as a large group's member.
//!
//! Those are read later and a few at a time, so that no port waits for another's group when the agent starts.

use std::{
    io::{BufWriter, ErrorKind, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use isospin_model::SecurityGroupId;
use serde::{Deserialize, Serialize};
use serde_json::{Deserializer, value::RawValue};

use super::{storage::Storage, texts::PortTexts};
use crate::plan::cache::{Item, Profile, Saved};

/// Raised whenever an older isospin would misread the file. Format 1 has no lines of members.
const FORMAT: u32 = 2;
const LARGE_GROUP: usize = 1000;
const BUFFER: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Head<T> {
    format: u32,
    host: String,
    cache: T,
    #[serde(default)]
    large_groups: Vec<SecurityGroupId>,
    /// How many lines follow.
    #[serde(default)]
    members: usize,
}

/// The large groups, with their members still as text.
pub(super) struct LargeGroups {
    pub ids: Vec<SecurityGroupId>,
    count: usize,
    lines: Vec<u8>,
}

impl LargeGroups {
    pub(super) fn members(&self) -> impl Iterator<Item = Result<Item>> {
        let mut items = Deserializer::from_slice(&self.lines).into_iter::<Item>();
        (0..self.count).map(move |_| items.next().context("it is cut short")?.context("it is damaged"))
    }
}

pub(super) fn read(storage: &dyn Storage, path: &Path, host: &str) -> Result<Option<(Saved, LargeGroups)>> {
    let mut text = match storage.read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text?,
    };
    let mut values = Deserializer::from_slice(&text).into_iter::<Head<&RawValue>>();
    let head = values.next().context("it is empty")?.context("it is damaged")?;
    ensure!((1..=FORMAT).contains(&head.format), "its format is {}, not 1 to {FORMAT}", head.format);
    ensure!(head.host == host, "it was written for the host {:?}", head.host);
    let saved = serde_json::from_str(head.cache.get()).context("it is damaged")?;
    let (ids, count, length) = (head.large_groups, head.members, values.byte_offset());
    text.drain(..length);
    Ok(Some((saved, LargeGroups { ids, count, lines: text })))
}

pub(super) fn write(
    storage: &dyn Storage,
    path: &Path,
    profile: &Profile,
    mut cache: Saved,
    texts: &mut PortTexts,
) -> Result<()> {
    let (large_groups, members) = cache.split_off_groups(profile, LARGE_GROUP);
    let cache = cache.with_objects(|objects| texts.encode(objects))?;
    let head = Head { format: FORMAT, host: profile.host.clone(), cache, large_groups, members: members.len() };
    storage.write(path, &|file| {
        let mut file = BufWriter::with_capacity(BUFFER, file);
        serde_json::to_writer(&mut file, &head)?;
        for member in &members {
            file.write_all(b"\n")?;
            serde_json::to_writer(&mut file, member)?;
        }
        file.flush()
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{actors::cache::FileSystem, plan::cache::HostState};

    #[test]
    fn only_a_whole_file_of_a_known_format_and_this_host_is_read() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("isospin/ovs-cache.json");
        let read = |host| read(&FileSystem, &path, host).map(|found| found.map(|(saved, _)| saved));
        assert_eq!(read("a").unwrap(), None);

        let saved = HostState::default().save();
        let profile = Profile { host: "a".into(), ..Profile::default() };
        write(&FileSystem, &path, &profile, saved.clone(), &mut PortTexts::default()).unwrap();
        assert_eq!(read("a").unwrap(), Some(saved));
        assert_eq!(read("b").unwrap_err().to_string(), "it was written for the host \"a\"");

        let text = fs::read_to_string(&path).unwrap();
        fs::write(&path, &text[..text.len() - 1]).unwrap();
        assert_eq!(read("a").unwrap_err().to_string(), "it is damaged");
        fs::write(&path, r#"{"format": 3, "host": "a", "cache": "of another shape"}"#).unwrap();
        assert_eq!(read("a").unwrap_err().to_string(), "its format is 3, not 1 to 2");
    }

    #[test]
    fn missing_members_are_noticed() {
        let groups = LargeGroups { ids: Vec::new(), count: 1, lines: b"\n".to_vec() };
        assert_eq!(groups.members().next().unwrap().unwrap_err().to_string(), "it is cut short");
    }
}
