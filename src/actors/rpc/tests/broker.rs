//! A private RabbitMQ that the tests share, and a relay in front of it that can fail.

use std::{
    cell::Cell,
    fs,
    net::TcpListener,
    path::PathBuf,
    process::{Child, Command, Stdio},
    rc::Rc,
    sync::LazyLock,
    time::{Duration, Instant},
};

use lapin::{Channel, Connection, ConnectionProperties};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, tcp},
    task::{JoinHandle, JoinSet, spawn_local},
};

pub(super) const MESSAGE_LIMIT: usize = 2 << 20;

pub(super) struct Rabbit {
    pub directory: PathBuf,
    pub port: u16,
    /// Demands a client certificate.
    pub tls_port: u16,
    /// Ends when this process does, which closes its input.
    _keeper: Child,
}

pub(super) static RABBIT: LazyLock<Rabbit> = LazyLock::new(|| {
    assert!(fs::exists("/usr/lib/rabbitmq/bin").unwrap(), "these tests need the rabbitmq-server package");
    let directory = tempfile::Builder::new().prefix("isospin-rabbit").tempdir().unwrap().keep();
    let [port, tls_port, epmd, distribution] = free_ports();
    let files = directory.display();
    let config = format!(
        "listeners.tcp.1 = 127.0.0.1:{port}\nlisteners.ssl.1 = 127.0.0.1:{tls_port}\n\
         ssl_options.cacertfile = {files}/ca.pem\nssl_options.certfile = {files}/host.pem\n\
         ssl_options.keyfile = {files}/host.key\nssl_options.verify = verify_peer\n\
         ssl_options.fail_if_no_peer_cert = true\nmax_message_size = {MESSAGE_LIMIT}\n"
    );
    fs::write(directory.join("rabbitmq.conf"), config).unwrap();
    let log = fs::File::create(directory.join("output")).unwrap();
    let keeper = Command::new("sh")
        .args(["-euc", include_str!("broker.sh"), "broker"])
        .arg(&directory)
        .env("ERL_EPMD_PORT", epmd.to_string())
        .env("RABBITMQ_DIST_PORT", distribution.to_string())
        .stdin(Stdio::piped())
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .spawn();
    let rabbit = Rabbit { directory, port, tls_port, _keeper: keeper.unwrap() };
    let started = Instant::now();
    while [port, tls_port].iter().any(|&port| std::net::TcpStream::connect(("127.0.0.1", port)).is_err()) {
        let output = fs::read_to_string(rabbit.directory.join("output")).unwrap();
        assert!(started.elapsed() < Duration::from_secs(180), "RabbitMQ did not start:\n{output}");
        std::thread::sleep(Duration::from_millis(100));
    }
    rabbit
});

pub(super) fn free_ports<const N: usize>() -> [u16; N] {
    [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|listener| listener.local_addr().unwrap().port())
}

/// For doing to the broker what an operator, or another client, might.
pub(super) async fn operator() -> Channel {
    let url = format!("amqp://127.0.0.1:{}/%2f", RABBIT.port);
    Connection::connect(&url, ConnectionProperties::default()).await.unwrap().create_channel().await.unwrap()
}

/// Dropping it cuts its connections, as a crash of either end would.
pub(super) struct Relay {
    pub port: u16,
    pub discards: Rc<Cell<bool>>,
    task: JoinHandle<()>,
}

impl Relay {
    pub(super) async fn new() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, discards) = (listener.local_addr().unwrap().port(), Rc::new(Cell::new(false)));
        let switch = discards.clone();
        let task = spawn_local(async move {
            let mut copies = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let broker = TcpStream::connect(("127.0.0.1", RABBIT.port)).await.unwrap();
                let ((from_client, to_client), (from_broker, to_broker)) = (client.into_split(), broker.into_split());
                copies.spawn_local(copy(from_client, to_broker, switch.clone()));
                copies.spawn_local(copy(from_broker, to_client, switch.clone()));
            }
        });
        Self { port, discards, task }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn copy(mut from: tcp::OwnedReadHalf, mut to: tcp::OwnedWriteHalf, discards: Rc<Cell<bool>>) {
    let mut buffer = vec![0; 65536];
    to.as_ref().set_nodelay(true).unwrap();
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        if !discards.get() && to.write_all(&buffer[..length]).await.is_err() {
            return;
        }
    }
    if discards.get() {
        std::future::pending::<()>().await;
    }
}
