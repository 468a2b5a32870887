//! The HAProxy in front of three controllers' servers and Galera nodes. It runs on `fabric`, so it outlives each of them.

use std::{
    fs,
    io::{Read, Write},
    os::unix::net::UnixStream,
};

use anyhow::{Result, ensure};

use crate::{API_PORT, Host, Lab, namespace::require, process::Definition};

/// Its address on the management network.
pub(crate) const ADDRESS: &str = "198.18.0.10";

/// A backend that falls silent is given up within 5 s. Its sessions end then, so that no client waits for it.
const DEFAULTS: &str = "\
global
    stats socket /run/haproxy.sock
    log stderr format timed daemon notice
    nbthread 1
    maxconn 1000
defaults
    log global
    option redispatch 1
    timeout connect 1s
    timeout check 1500ms
    timeout client 1h
    timeout server 1h
    default-server check inter 1s fastinter 500ms fall 2 rise 2 on-marked-down shutdown-sessions
";

pub(crate) fn start(lab: &Lab) -> Result<()> {
    require(&[("haproxy", "haproxy")])?;
    let fabric = lab.fabric();
    fabric.run(&["ip", "address", "add", &format!("{ADDRESS}/24"), "dev", "mgmt"])?;
    let backend = |host: &Host, port: u16| format!("    server {} {}:{port}", host.name(), host.management_ip());
    let mut text = format!("{DEFAULTS}listen server\n    bind :{API_PORT}\n    mode http\n");
    text += "    option httpchk GET /healthcheck\n";
    for host in lab.galera_nodes() {
        text += &(backend(host, API_PORT) + "\n");
    }
    // When the first node is back it gets the new connections, and the old ones stay where they are.
    text += &format!("listen database\n    bind :3306\n    mode tcp\n{}", galera_check());
    for (index, host) in lab.galera_nodes().enumerate() {
        text += &(backend(host, 3306) + if index == 0 { "\n" } else { " backup\n" });
    }
    let file = fabric.path("etc/haproxy.cfg");
    fs::write(&file, text)?;
    fabric.define("haproxy", &Definition::new(&["haproxy", "-db", "-f", &file]))?.start()
}

/// Logs in and asks for `wsrep_ready`, in place of the installers' `clustercheck` service. A node that is cut off from
/// the others still passes HAProxy's own `mysql-check`.
fn galera_check() -> String {
    let send = |sequence: u8, payload: &[u8]| {
        let packet = [&[payload.len() as u8, 0, 0, sequence], payload].concat();
        format!("send-binary {}", String::from_iter(packet.iter().map(|byte| format!("{byte:02x}"))))
    };
    // The 4.1 protocol, the largest packet, UTF-8, padding, the user and an empty password.
    let login = [&[0x00, 0x82, 0, 0, 0, 0, 0, 1, 33][..], &[0; 23], b"haproxy\0\0"].concat();
    let steps = [
        "expect string mysql_native_password".to_owned(),
        send(1, &login),
        "expect binary 0000020000".to_owned(),
        send(0, b"\x03SHOW STATUS LIKE 'wsrep_ready'"),
        // The text ON, after its length. Without `min-recv`, any other answer would fail only at the timeout.
        "expect min-recv 1 binary 024f4e".to_owned(),
        // Quit.
        send(0, b"\x01"),
    ];
    format!("    option tcp-check\n{}", String::from_iter(steps.map(|step| format!("    tcp-check {step}\n"))))
}

impl Lab {
    /// The host on whose loopback clients reach the API: HAProxy's if there is one, and otherwise the first server's.
    #[track_caller]
    pub fn api_host(&self) -> &Host {
        if self.spec.haproxy { self.fabric() } else { self.server_host(1) }
    }

    pub(crate) fn wait_haproxy(&self) -> Result<()> {
        if !self.spec.haproxy {
            return Ok(());
        }
        self.fabric().process("haproxy").wait_until("uses every backend", || self.check_backends().map(|()| true))
    }

    /// Fails unless HAProxy counts every server and every Galera node as working.
    pub fn check_backends(&self) -> Result<()> {
        let (mut socket, mut table) = (UnixStream::connect(self.fabric().path("run/haproxy.sock"))?, String::new());
        // The mask 4 selects the backends' servers.
        socket.write_all(b"show stat -1 4 -1\n")?;
        socket.read_to_string(&mut table)?;
        for row in table.lines().skip(1).filter(|row| !row.is_empty()) {
            let cells: Vec<&str> = row.split(',').collect();
            ensure!(cells.get(17) == Some(&"UP"), "HAProxy's check of {} fails", cells[..2].join(" on "));
        }
        Ok(())
    }
}
