//! Tests each layout's startup, failover and recovery.

use std::process::{Command, Stdio};

use ackwell_testing::redis::{self, AsyncTypedCommands};
use ackwell_testing::{Certificates, Cluster, Node, Replicated, Sentinel, Setup, TlsServer};

type TestResult<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Sets a key, and waits until that many replicas have it.
async fn set_and_replicate(node: &Node, key: &str, replicas: usize) -> TestResult {
    let mut connection = node.connection().await?;
    connection.set(key, "v").await?;
    let wait = redis::cmd("WAIT").arg(replicas).arg(60_000).clone();
    assert_eq!(wait.query_async::<usize>(&mut connection).await?, replicas);
    Ok(())
}

async fn has_key(node: &Node, key: &str) -> TestResult<bool> {
    Ok(node.connection().await?.exists(key).await?)
}

#[tokio::test]
async fn replica_keeps_its_role_after_restart() -> TestResult {
    let mut layout = Replicated::start(2).await?;
    set_and_replicate(&layout.nodes()[0], "k", 2).await?;
    layout.nodes_mut()[2].restart().await?;
    layout.settled().await?;
    assert!(has_key(&layout.nodes()[2], "k").await?);
    Ok(())
}

#[tokio::test]
async fn sentinels_fail_over_on_request_and_after_a_kill() -> TestResult {
    let setup = Setup::default().password("a \"b\"#").sentinel_password("c@d").proxied();
    let mut layout = Sentinel::start_with(&setup).await?;
    let first = layout.primary().await?;
    set_and_replicate(&layout.nodes()[first], "k", 2).await?;

    assert_ne!(layout.failover().await?, first);
    let second = layout.settled().await?;
    layout.nodes_mut()[second].kill().await?;
    let third = layout.primary().await?;
    assert_ne!(third, second);

    layout.nodes_mut()[second].restart().await?;
    layout.settled().await?;
    assert!(has_key(&layout.nodes()[second], "k").await?);
    Ok(())
}

#[tokio::test]
async fn cluster_moves_a_slot_and_fails_over() -> TestResult {
    let mut cluster = Cluster::start_with(3, 1, &Setup::default().password("pw").proxied()).await?;
    let slot = cluster.slot("{k}1").await?;
    let source = cluster.primary(slot).await?;
    set_and_replicate(&cluster.nodes()[source], "{k}1", 1).await?;
    set_and_replicate(&cluster.nodes()[source], "{k}2", 1).await?;

    let target =
        cluster.primaries().await?.into_iter().find(|&node| node != source).ok_or("none")?;
    let migration = cluster.begin_migration(slot, target).await?;
    assert_eq!(migration.move_keys(1).await?, 1);
    let mut connection = cluster.nodes()[source].connection().await?;
    let split = redis::cmd("MGET").arg(&["{k}1", "{k}2"]).exec_async(&mut connection).await;
    assert_eq!(split.unwrap_err().code(), Some("TRYAGAIN"));
    migration.finish().await?;
    assert_eq!(cluster.primary(slot).await?, target);

    let promoted = cluster.failover(slot).await?;
    assert_ne!(promoted, target);
    cluster.settled().await?;
    cluster.nodes_mut()[promoted].kill().await?;
    assert_eq!(cluster.primary(slot).await?, target);
    cluster.nodes_mut()[promoted].restart().await?;
    cluster.settled().await?;
    assert!(has_key(&cluster.nodes()[target], "{k}1").await?);
    assert!(has_key(&cluster.nodes()[target], "{k}2").await?);
    Ok(())
}

#[tokio::test]
async fn tls_server_uses_its_own_root_and_can_require_a_client_certificate() -> TestResult {
    let server = TlsServer::start_with(&["--tls-auth-clients", "yes"]).await?;
    let accepts_handshake = |root: &Certificates, client: &Certificates| -> TestResult<bool> {
        let (input, mut request) = std::io::pipe()?;
        std::io::Write::write_all(&mut request, b"PING\r\nQUIT\r\n")?;
        drop(request);
        let output = Command::new("openssl")
            .args(["s_client", "-quiet", "-verify_return_error", "-CAfile", &root.root()])
            .args(["-cert", &client.client_certificate(), "-key", &client.client_key()])
            .args(["-connect", &format!("127.0.0.1:{}", server.port())])
            .stdin(input)
            .stderr(Stdio::null())
            .output()?;
        Ok(output.stdout.starts_with(b"+PONG"))
    };
    let (own, other) = (server.certificates(), &Certificates::new()?);
    assert!(accepts_handshake(own, own)?);
    assert!(!accepts_handshake(other, own)?);
    assert!(!accepts_handshake(own, other)?);
    Ok(())
}
