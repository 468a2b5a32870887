//! Capturing frames with tcpdump, and sending hand-made ones.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    os::fd::AsRawFd,
    path::PathBuf,
    process::{Child, Stdio},
};

use anyhow::{Context, Result, ensure};
use nix::{
    ifaddrs::getifaddrs,
    sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, sendto, socket},
};

use crate::{Namespace, eventually, namespace::require};

/// A running capture, which ends when it is dropped.
pub struct Capture {
    tcpdump: Child,
    file: PathBuf,
    what: String,
}

impl Namespace {
    /// Starts capturing the frames on a device that match a tcpdump filter.
    pub fn capture(&self, device: &str, filter: &str) -> Result<Capture> {
        self.tcpdump(device, "inout", filter)
    }

    /// [`capture`](Self::capture) without the frames sent from here. The filter `inbound` would miss the first frame.
    pub fn capture_incoming(&self, device: &str, filter: &str) -> Result<Capture> {
        self.tcpdump(device, "in", filter)
    }

    /// [`capture`](Self::capture) with only the frames sent from here.
    pub fn capture_sent(&self, device: &str, filter: &str) -> Result<Capture> {
        self.tcpdump(device, "out", filter)
    }

    fn tcpdump(&self, device: &str, direction: &str, filter: &str) -> Result<Capture> {
        require(&[("tcpdump", "tcpdump")])?;
        let file = self.home.join(format!("tmp/{:08x}.pcap", fastrand::u32(..)));
        let mut command = self.command("tcpdump")?;
        command.args(["-n", "-U", "--immediate-mode", "-s", "2048", "-Z", "root", "-w", "-"]);
        command.args(["-Q", direction, "-i", device, filter]);
        let tcpdump = command.stdin(Stdio::null()).stdout(File::create(&file)?).stderr(Stdio::piped()).spawn()?;
        let mut capture = Capture { tcpdump, file, what: format!("{filter:?} on {device} of {}", self.name()) };

        let mut stderr = BufReader::new(capture.tcpdump.stderr.as_mut().context("tcpdump has no standard error")?);
        let mut said = String::new();
        while !said.contains("listening on") {
            ensure!(stderr.read_line(&mut said)? > 0, "could not capture {}: {}", capture.what, said.trim());
        }
        Ok(capture)
    }

    /// Sends a whole Ethernet frame out of a device: see [`frame`](crate::frame).
    pub fn send_frame(&self, device: &str, frame: &[u8]) -> Result<()> {
        self.send_frames(device, [frame.to_vec()])
    }

    /// [`send_frame`](Self::send_frame) for each, as they come.
    pub fn send_frames(&self, device: &str, frames: impl IntoIterator<Item = Vec<u8>> + Send) -> Result<()> {
        self.enter(|| {
            let mut addresses = getifaddrs()?.filter(|entry| entry.interface_name == device);
            let link = addresses.find_map(|entry| entry.address?.as_link_addr().copied());
            let link = link.with_context(|| format!("{} has no device {device}", self.name()))?;
            let raw = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?;
            for frame in frames {
                sendto(raw.as_raw_fd(), &frame, &link, MsgFlags::empty())?;
            }
            Ok(())
        })
    }
}

impl Capture {
    /// The frames caught so far.
    pub fn frames(&self) -> Result<Vec<Vec<u8>>> {
        const FILE_HEADER: usize = 24;
        let bytes = fs::read(&self.file)?;
        let mut rest = bytes.get(FILE_HEADER..).unwrap_or_default();
        let mut frames = Vec::new();
        while let Some((header, after)) = rest.split_first_chunk::<16>() {
            let length = u32::from_ne_bytes([header[8], header[9], header[10], header[11]]);
            let Some((frame, after)) = after.split_at_checked(length as usize) else { break };
            frames.push(frame.to_vec());
            rest = after;
        }
        Ok(frames)
    }

    /// How many of the frames so far contain these bytes.
    pub fn count_containing(&self, bytes: impl AsRef<[u8]>) -> Result<usize> {
        let bytes = bytes.as_ref();
        Ok(self.frames()?.iter().filter(|frame| frame.windows(bytes.len()).any(|window| window == bytes)).count())
    }

    /// Waits for at least `count` frames, and returns all so far.
    pub fn wait_frames(&self, count: usize) -> Result<Vec<Vec<u8>>> {
        eventually(&format!("{count} frames match {}", self.what), || Ok(self.frames()?.len() >= count))?;
        self.frames()
    }

    /// The frames so far, as `tcpdump -nev` describes them.
    pub fn text(&self) -> Result<String> {
        let mut tcpdump = std::process::Command::new("tcpdump");
        tcpdump.env("PATH", crate::namespace::search_path()).args(["-nev", "-r", "-"]).stdin(File::open(&self.file)?);
        Ok(String::from_utf8_lossy(&tcpdump.output()?.stdout).into())
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.tcpdump.kill().and_then(|()| self.tcpdump.wait()).ok();
    }
}
