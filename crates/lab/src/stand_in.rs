//! A small HTTP server, for tests that play Keystone or Nova inside a lab.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex, PoisonError},
    thread,
};

use anyhow::{Context, Result};
use serde_json::Value;
use socket2::SockRef;

use crate::Namespace;

/// A request that a [`StandIn`] received.
#[derive(Debug, Clone)]
pub struct Heard {
    /// Such as `GET`.
    pub method: String,
    /// The path and query.
    pub target: String,
    /// With their names in lower case.
    pub headers: Vec<(String, String)>,
    /// The body.
    pub body: String,
}

impl Heard {
    /// Every value of a header, joined by commas; empty if there is none.
    pub fn header(&self, name: &str) -> String {
        let values = self.headers.iter().filter(|(key, _)| key == name).map(|(_, value)| value.as_str());
        values.collect::<Vec<_>>().join(",")
    }

    /// The body as JSON; null if it is not.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

/// What a [`StandIn`] answers: a status, headers and a JSON body.
pub type Said = (u16, Vec<(&'static str, String)>, Value);

/// Answers one request at a time, until it is dropped.
pub struct StandIn {
    listener: TcpListener,
    heard: Arc<Mutex<Vec<Heard>>>,
}

impl StandIn {
    /// Listens on a loopback port of the namespace.
    pub fn start(
        inside: &Namespace,
        port: u16,
        mut answer: impl FnMut(&Heard) -> Said + Send + 'static,
    ) -> Result<Self> {
        let listener = inside.enter(|| Ok(TcpListener::bind(("127.0.0.1", port))?))?;
        let heard = Arc::<Mutex<Vec<Heard>>>::default();
        let (accepting, record) = (listener.try_clone()?, heard.clone());
        thread::spawn(move || {
            for mut stream in accepting.incoming().map_while(Result::ok) {
                let Ok(request) = read(&stream) else { continue };
                let (status, headers, body) = answer(&request);
                record.lock().unwrap_or_else(PoisonError::into_inner).push(request);
                let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
                let body = body.to_string();
                let head = format!("{headers}Content-Type: application/json\r\nContent-Length: {}", body.len());
                stream
                    .write_all(format!("HTTP/1.1 {status} -\r\n{head}\r\nConnection: close\r\n\r\n{body}").as_bytes())
                    .ok();
            }
        });
        Ok(Self { listener, heard })
    }

    /// The requests so far.
    pub fn heard(&self) -> Vec<Heard> {
        self.heard.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        // This frees the port and wakes the thread.
        SockRef::from(&self.listener).shutdown(Shutdown::Both).ok();
    }
}

fn read(stream: &TcpStream) -> Result<Heard> {
    stream.set_read_timeout(Some(crate::PATIENCE))?;
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut words = head.first().context("no request")?.split(' ').map(str::to_owned);
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let mut heard = Heard {
        method: words.next().context("no method")?,
        target: words.next().context("no target")?,
        headers: headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect(),
        body: String::new(),
    };
    reader.take(heard.header("content-length").parse().unwrap_or(0)).read_to_string(&mut heard.body)?;
    Ok(heard)
}
