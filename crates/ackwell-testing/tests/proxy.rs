//! Tests each fault that a `Proxy` injects.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use ackwell_testing::redis::{self, AsyncTypedCommands};
use ackwell_testing::{Proxy, Server, eventually};

type TestResult = Result<(), Box<dyn std::error::Error>>;

async fn start() -> io::Result<(Server, Proxy)> {
    let server = Server::start().await?;
    let proxy = Proxy::start(&server).await?;
    Ok((server, proxy))
}

/// Blocks the test's runtime, to show that the proxy does not depend on it.
struct BlockingClient(TcpStream);

impl BlockingClient {
    fn connect(proxy: &Proxy) -> io::Result<Self> {
        let socket = TcpStream::connect(("127.0.0.1", proxy.port()))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        Ok(Self(socket))
    }

    fn connect_and_ping(proxy: &Proxy) -> io::Result<Self> {
        let mut client = Self::connect(proxy)?;
        client.assert_responds()?;
        Ok(client)
    }

    fn assert_responds(&mut self) -> io::Result<()> {
        let mut reply = [0; 7];
        self.0.write_all(b"PING\r\n")?;
        self.0.read_exact(&mut reply)?;
        assert_eq!(&reply, b"+PONG\r\n");
        Ok(())
    }

    fn assert_silent(&mut self) -> io::Result<()> {
        self.0.write_all(b"INCR dropped\r\n")?;
        self.0.set_read_timeout(Some(Duration::from_millis(300)))?;
        assert_eq!(self.0.read(&mut [0]).map_err(|e| e.kind()), Err(ErrorKind::WouldBlock));
        Ok(())
    }

    fn read_until_closed(&mut self) -> io::Result<String> {
        io::read_to_string(&self.0)
    }
}

#[tokio::test]
async fn cut_closes_open_connections_and_new_ones_work() -> TestResult {
    let (_server, proxy) = start().await?;
    let (mut first, mut second) =
        (BlockingClient::connect_and_ping(&proxy)?, BlockingClient::connect_and_ping(&proxy)?);
    proxy.cut();
    assert_eq!(proxy.connections(), []);
    assert_eq!(first.read_until_closed()? + &second.read_until_closed()?, "");
    BlockingClient::connect_and_ping(&proxy)?;
    Ok(())
}

#[tokio::test]
async fn only_the_matching_reply_is_lost_and_only_once() -> TestResult {
    let (server, proxy) = start().await?;
    proxy.lose_reply_to("needle");
    let mut client = BlockingClient::connect_and_ping(&proxy)?;
    client
        .0
        .write_all(&redis::pipe().get("a").incr("b", 7).incr("needle", 1).get_packed_pipeline())?;
    assert_eq!(client.read_until_closed()?, "$-1\r\n:7\r\n");
    assert_eq!(proxy.lost_replies(), 1);

    let mut again = redis::Client::open(proxy.url())?.get_connection()?;
    assert_eq!(redis::cmd("INCR").arg("needle").query::<u32>(&mut again)?, 2);
    assert_eq!(server.connection().await?.get_int("needle").await?, Some(2));
    assert_eq!(proxy.lost_replies(), 1);
    Ok(())
}

#[tokio::test]
async fn large_request_with_a_split_needle_is_executed_whole() -> TestResult {
    let (server, proxy) = start().await?;
    let value = vec![b'x'; 4 << 20];
    let request = redis::cmd("SET").arg("needle").arg(&value).get_packed_command();
    let (head, rest) = request.split_at("*3\r\n$3\r\nSET\r\n$6\r\nnee".len());
    proxy.lose_reply_to("needle");

    let mut client = BlockingClient::connect(&proxy)?;
    // The reply to the PING shows that the proxy has read the first half of the needle.
    client.0.write_all(&[b"PING\r\n", head].concat())?;
    client.0.read_exact(&mut [0; 7])?;
    client.0.write_all(rest)?;

    assert_eq!(client.read_until_closed()?, "");
    assert_eq!(server.connection().await?.strlen("needle").await?, value.len());
    Ok(())
}

#[tokio::test]
async fn blocking_request_loses_its_delayed_reply() -> TestResult {
    let (server, proxy) = start().await?;
    let mut direct = server.connection().await?;
    let mut client = BlockingClient::connect_and_ping(&proxy)?;
    proxy.lose_reply_to("BLPOP");
    client.0.write_all(b"BLPOP jobs 0\r\n")?;
    direct.rpush("jobs", "one").await?;
    assert_eq!(client.read_until_closed()?, "");
    assert_eq!((direct.llen("jobs").await?, proxy.lost_replies()), (0, 1));
    Ok(())
}

#[tokio::test]
async fn connections_that_dropped_bytes_stay_silent_after_restore() -> TestResult {
    let (server, proxy) = start().await?;
    let (mut old, mut idle) =
        (BlockingClient::connect_and_ping(&proxy)?, BlockingClient::connect_and_ping(&proxy)?);
    proxy.silence();
    let mut new = BlockingClient::connect(&proxy)?;
    old.assert_silent()?;
    new.assert_silent()?;

    proxy.restore();
    old.assert_silent()?;
    new.assert_silent()?;
    idle.assert_responds()?;
    BlockingClient::connect_and_ping(&proxy)?;
    assert!(!server.connection().await?.exists("dropped").await?);
    Ok(())
}

#[tokio::test]
async fn silence_drops_replies_and_hides_server_exit() -> TestResult {
    let (mut server, proxy) = start().await?;
    let mut direct = server.connection().await?;
    let mut client = BlockingClient::connect(&proxy)?;
    client.0.write_all(b"PING\r\nBLPOP jobs 0\r\n")?;
    client.0.read_exact(&mut [0; 7])?;
    proxy.silence();
    direct.rpush("jobs", "one").await?;
    assert_eq!(direct.llen("jobs").await?, 0);
    server.kill().await?;
    client.assert_silent()?;
    BlockingClient::connect(&proxy)?.assert_silent()?;
    Ok(())
}

#[tokio::test]
async fn one_connection_can_be_silenced_permanently() -> TestResult {
    let (_server, proxy) = start().await?;
    let (mut first, mut second) =
        (BlockingClient::connect_and_ping(&proxy)?, BlockingClient::connect_and_ping(&proxy)?);
    let ids = proxy.connections();
    proxy.silence_connection(ids[0]);
    proxy.restore();
    first.assert_silent()?;
    second.assert_responds()?;

    drop(first);
    eventually("the first to close", async || proxy.connections() == ids[1..]).await;
    drop(second);
    eventually("the second to close", async || proxy.connections().is_empty()).await;
    Ok(())
}

#[tokio::test]
async fn proxy_works_after_server_restart() -> TestResult {
    let (mut server, proxy) = start().await?;
    let mut client = BlockingClient::connect_and_ping(&proxy)?;
    server.kill().await?;
    assert_eq!(client.read_until_closed()?, "");
    assert_eq!(BlockingClient::connect(&proxy)?.read_until_closed()?, "");
    server.restart().await?;
    let mut client = BlockingClient::connect_and_ping(&proxy)?;
    drop(proxy);
    assert_eq!(client.read_until_closed()?, "");
    Ok(())
}

#[tokio::test]
async fn delay_applies_in_each_direction_and_keeps_pipelining() -> TestResult {
    const DELAY: Duration = Duration::from_millis(200);
    const REQUESTS: u32 = 100;
    let server = Server::start().await?;
    let proxy = Proxy::start_delayed(&server, DELAY).await?;
    let mut client = BlockingClient::connect(&proxy)?;
    let started = Instant::now();
    client.assert_responds()?;
    assert!(started.elapsed() >= DELAY * 2);

    // Each request is too large to share a read with the next.
    let value = vec![b'x'; 100_000];
    for _ in 0..REQUESTS {
        client.0.write_all(&redis::cmd("SET").arg("k").arg(&value).get_packed_command())?;
    }
    client.0.write_all(b"QUIT\r\n")?;
    assert_eq!(client.read_until_closed()?, "+OK\r\n".repeat(REQUESTS as usize + 1));
    assert!(started.elapsed() < DELAY * REQUESTS);
    Ok(())
}
