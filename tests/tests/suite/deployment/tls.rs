use std::fs;

use ackwell::ClientBuilder;
use ackwell_testing::{Certificates, Server, TlsServer, redis};

use super::WorkerFactory;
use crate::prelude::*;

fn read_pem(path: String) -> String {
    fs::read_to_string(path).unwrap()
}

fn build_trusting_client(server: &TlsServer) -> ClientBuilder {
    Client::builder(&server.url()).tls_roots(read_pem(server.certificates().root()))
}

fn add_identity(client: ClientBuilder, certificates: &Certificates) -> ClientBuilder {
    client.tls_identity(
        read_pem(certificates.client_certificate()),
        read_pem(certificates.client_key()),
    )
}

async fn assert_refused(client: ClientBuilder, kind: ErrorKind, expected: &str) {
    assert_error(&client.connect().await.unwrap_err(), kind, expected);
}

#[tokio::test]
async fn server_is_trusted_only_by_its_own_root_and_name() {
    let (server, untrusted) = (TlsServer::start().await.unwrap(), Certificates::new().unwrap());
    build_trusting_client(&server).connect().await.unwrap().publish(&Job::plain(1)).await.unwrap();
    build_trusting_client(&server).tls_server_name("localhost").connect().await.unwrap();

    let untrusted_root = Client::builder(&server.url()).tls_roots(read_pem(untrusted.root()));
    for client in [untrusted_root, build_trusting_client(&server).tls_server_name("redis.example")]
    {
        assert_refused(client, ErrorKind::Authentication, "is not trusted").await;
    }
    // The system's roots, if it has any.
    let error = Client::connect(&server.url()).await.unwrap_err();
    assert!(error.to_string().contains("tls_roots"), "{error:?}");
}

#[tokio::test]
async fn client_certificate_serves_a_worker_through_a_restart() {
    let mut server = TlsServer::start_with(&["--tls-auth-clients", "yes"]).await.unwrap();
    let untrusted = Certificates::new().unwrap();
    for client in
        [build_trusting_client(&server), add_identity(build_trusting_client(&server), &untrusted)]
    {
        assert_refused(client, ErrorKind::Authentication, "tls_identity").await;
    }
    let client = add_identity(build_trusting_client(&server), server.certificates())
        .connect()
        .await
        .unwrap();
    let workers = WorkerFactory::new();
    let _worker = workers.start_worker(&client).await;
    client
        .publish(&Job { n: 1, behavior: Behavior::WithPayload("x".repeat(1 << 20)) })
        .await
        .unwrap();
    workers.wait_until_handled(1).await;
    server.restart().await.unwrap();
    workers.publish_and_wait(&client, 2).await;
}

#[tokio::test]
async fn cluster_is_discovered_and_used_through_tls() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("socket").display().to_string();
    let args = ["--cluster-enabled", "yes", "--tls-cluster", "yes", "--unixsocket", &socket];
    let server = TlsServer::start_with(&args).await.unwrap();
    let mut admin = redis::Client::open(format!("unix://{socket}")).unwrap();
    redis::cmd("CLUSTER").arg(("ADDSLOTSRANGE", 0, 16383)).exec(&mut admin).unwrap();

    let client = Client::builder(&server.url().replace("rediss:", "rediss-cluster:"));
    let client =
        client.tls_roots(read_pem(server.certificates().root())).tls_server_name("localhost");
    let (client, workers) = (client.connect().await.unwrap(), WorkerFactory::new());
    let _worker = workers.start_worker(&client).await;
    workers.publish_and_wait(&client, 1).await;
}

#[tokio::test]
async fn sentinel_and_its_primary_are_reached_through_tls() {
    let primary = TlsServer::start().await.unwrap();
    let (port, root) = (primary.port().to_string(), primary.certificates().root());
    let monitor = ["--sentinel", "monitor", "shop", "127.0.0.1", &port, "1"];
    let trust = ["--tls-replication", "yes", "--tls-ca-cert-file", &root];
    let sentinel = TlsServer::start_with(&[&monitor[..], &trust].concat()).await.unwrap();

    let url = sentinel.url().replace("rediss:", "rediss-sentinel:") + "/shop";
    let roots = read_pem(sentinel.certificates().root()) + &read_pem(root);
    let client = Client::builder(&url).tls_roots(roots).connect().await.unwrap();
    let workers = WorkerFactory::new();
    let _worker = workers.start_worker(&client).await;
    workers.publish_and_wait(&client, 1).await;
}

#[tokio::test]
async fn pem_variants_are_accepted_and_invalid_pem_is_named() {
    let server = TlsServer::start().await.unwrap();
    let (own, untrusted) = (server.certificates(), Certificates::new().unwrap());
    let [root, certificate, key] =
        [own.root(), own.client_certificate(), own.client_key()].map(read_pem);
    let client = || Client::builder(&server.url());
    let variants: [fn(&str) -> String; 4] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")),
        |text| format!("\nsubject=CN = a comment\n\n{text}\n\n"),
        |text| text.trim_end().into(),
        |text| text.replace('\n', " \n"),
    ];
    for reformat in variants {
        let client = client()
            .tls_roots(reformat(&root))
            .tls_identity(reformat(&certificate), reformat(&key));
        client.connect().await.unwrap();
    }
    let both = certificate.clone() + &key;
    let bundles =
        client().tls_roots(read_pem(untrusted.root()) + &root).tls_identity(&*both, &*both);
    bundles.connect().await.unwrap();

    for (client, expected) in [
        (client().tls_roots(own.root()), "the text of a PEM file"),
        (client().tls_roots(&root[..200]), "the text of a PEM file"),
        (build_trusting_client(&server).tls_identity(&*key, &*certificate), "client certificate"),
        (
            build_trusting_client(&server).tls_identity(&*certificate, &key[..100]),
            "no unencrypted private key",
        ),
        (
            build_trusting_client(&server)
                .tls_identity(&*certificate, read_pem(untrusted.client_key())),
            "client key",
        ),
        (build_trusting_client(&server).tls_server_name("not a name"), "server name"),
    ] {
        assert_refused(client, ErrorKind::InvalidInput, expected).await;
    }
}

#[tokio::test]
async fn tls_mismatch_is_refused_with_a_hint() {
    let (secure, plain) = (TlsServer::start().await.unwrap(), Server::start().await.unwrap());
    let root = || read_pem(secure.certificates().root());
    let with_root = |url: &str| Client::builder(url).tls_roots(root());
    assert_refused(with_root(&plain.url()), ErrorKind::InvalidInput, "rediss://").await;
    let tls_to_plain = with_root(&plain.url().replace("redis:", "rediss:"));
    assert_refused(tls_to_plain, ErrorKind::Unavailable, "If it does not use TLS").await;
    let plain_to_tls = Client::builder(&secure.url().replace("rediss:", "redis:"));
    assert_refused(plain_to_tls, ErrorKind::Unavailable, "If it uses TLS").await;
}
