//! Tests a `Server`'s startup, faults and cleanup.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use ackwell_testing::redis::{self, AsyncTypedCommands};
use ackwell_testing::{Process, Server, eventually};
use tokio::task::JoinSet;
use tokio::time::timeout;

fn is_listening(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

/// Builds a command that runs one test of this program with `CHILD` set.
fn build_rerun_command(test: &str) -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args([test, "--exact", "--nocapture"]).env("CHILD", "1").stdout(Stdio::null());
    Ok(command)
}

#[tokio::test]
async fn restart_discards_data_by_default() {
    let mut server = Server::start().await.unwrap();
    let url = server.url();
    server.connection().await.unwrap().set("k", "v").await.unwrap();
    server.kill().await.unwrap();
    assert!(!is_listening(server.port()));
    assert!(server.freeze().is_err());
    server.restart().await.unwrap();
    assert_eq!(server.url(), url);
    assert_eq!(server.connection().await.unwrap().get("k").await.unwrap(), None);
}

#[tokio::test]
async fn restart_returns_once_the_data_is_loaded() {
    let args = ["--appendonly", "yes", "--appendfsync", "always", "--key-load-delay", "100"];
    let mut server = Server::start_with(&args).await.unwrap();
    let mut pipe = redis::pipe();
    for key in 0..2_000 {
        pipe.set(key, "v");
    }
    pipe.exec_async(&mut server.connection().await.unwrap()).await.unwrap();
    server.restart().await.unwrap();
    assert!(server.connection().await.unwrap().exists(1_999).await.unwrap());
}

#[tokio::test]
async fn connection_authenticates_and_url_has_no_password() {
    let server = Server::start_with(&["--requirepass", "p@ss/word"]).await.unwrap();
    server.connection().await.unwrap().set("k", "v").await.unwrap();
    let client = redis::Client::open(server.url()).unwrap();
    let error = redis::cmd("GET").arg("k").exec(&mut client.get_connection().unwrap()).unwrap_err();
    assert_eq!(error.code(), Some("NOAUTH"));
}

#[tokio::test]
async fn frozen_server_replies_after_thaw() {
    let server = Server::start().await.unwrap();
    let mut connection = server.connection().await.unwrap();
    server.freeze().unwrap();
    let mut ping = connection.ping();
    // Longer than the response timeout that the client has by default.
    assert!(timeout(Duration::from_millis(700), &mut ping).await.is_err());
    server.thaw().unwrap();
    assert_eq!(ping.await.unwrap(), "PONG");
}

#[tokio::test]
async fn bad_argument_is_an_error_with_the_log() {
    let error = Server::start_with(&["--no-such-setting", "1"]).await.unwrap_err();
    assert!(error.to_string().contains("no-such-setting"), "{error}");
}

#[tokio::test]
async fn servers_started_together_are_separate() {
    let starts: JoinSet<_> = (0..16).map(|_| Server::start()).collect();
    let servers: Vec<_> = starts.join_all().await.into_iter().map(Result::unwrap).collect();
    assert_eq!(servers.iter().map(Server::port).collect::<HashSet<_>>().len(), 16);
    for server in &servers {
        assert_eq!(server.connection().await.unwrap().incr("n", 1).await.unwrap(), 1);
    }
}

#[tokio::test]
async fn another_listener_is_not_mistaken_for_the_server() {
    let mut server = Server::start().await.unwrap();
    server.kill().await.unwrap();
    let _other_listener = TcpListener::bind(("127.0.0.1", server.port())).unwrap();
    assert_eq!(server.restart().await.unwrap_err().kind(), io::ErrorKind::AddrInUse);
}

#[tokio::test]
async fn drop_stops_server() {
    let server = Server::start().await.unwrap();
    let mut connection = server.connection().await.unwrap();
    drop(server);
    assert!(connection.ping().await.is_err());
}

#[tokio::test]
async fn frozen_server_dies_with_a_killed_test() {
    if env::var_os("CHILD").is_some() {
        let server = Server::start().await.unwrap();
        server.freeze().unwrap();
        eprintln!("{}", server.port());
        return std::future::pending().await;
    }
    let temp = tempfile::tempdir().unwrap();
    let files = || fs::read_dir(temp.path()).unwrap().count();
    let (reader, writer) = io::pipe().unwrap();
    let mut command = build_rerun_command("frozen_server_dies_with_a_killed_test").unwrap();
    command.env("TMPDIR", temp.path()).stderr(writer);
    let mut test = Process::spawn(command).unwrap();
    let port: u16 = BufReader::new(reader).lines().next().unwrap().unwrap().parse().unwrap();
    let socket = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    assert_eq!(files(), 1);

    test.kill().unwrap();

    eventually("the server's death", async || socket.peek(&mut [0]).await.unwrap_or(0) == 0).await;
    eventually("its directory's removal", async || files() == 0).await;
}

#[tokio::test]
async fn with_no_server_installed_the_error_says_how_to_get_one() {
    if env::var_os("CHILD").is_some() {
        return eprintln!("{}", Server::start().await.unwrap_err());
    }
    let mut command =
        build_rerun_command("with_no_server_installed_the_error_says_how_to_get_one").unwrap();
    command.env("PATH", "/no/such/dir").env_remove("ACKWELL_REDIS_SERVER");
    let error = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(error.contains("apt install redis-server"), "{error}");

    command.env("ACKWELL_REDIS_SERVER", "/no/such/server");
    let error = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(error.contains("cannot run /no/such/server"), "{error}");
}
