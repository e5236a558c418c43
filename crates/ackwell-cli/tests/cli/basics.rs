use ackwell_testing::TlsServer;

use crate::fixture::{CONTROL_CODES, Fixture, command, run};

#[tokio::test]
async fn control_codes_in_a_name_are_escaped() {
    let fixture = Fixture::start().await;
    let _: () =
        fixture.redis(&["XGROUP", "CREATE", "shop:logs", CONTROL_CODES, "0", "MKSTREAM"]).await;
    assert!(fixture.run("status logs").await.ok().contains(r"\u001b[2J"));
    assert_eq!(
        fixture.run("status logs --json").await.json()[0]["groups"][0]["name"],
        CONTROL_CODES
    );
    fixture.run("status log").await.assert_error("no stream \"log\"");
}

#[tokio::test]
async fn tls_options_accept_roots_and_a_client_certificate() {
    let server = TlsServer::start_with(&["--tls-auth-clients", "yes"]).await.unwrap();
    let (dir, pems) = (tempfile::tempdir().unwrap(), server.certificates());
    for (name, pem) in
        [("ca", pems.root()), ("cert", pems.client_certificate()), ("key", pems.client_key())]
    {
        std::fs::copy(pem, dir.path().join(name)).unwrap();
    }
    let status = async |flags: &str| {
        let mut command = command(&server.url(), &format!("status {flags}"));
        command.current_dir(dir.path());
        run(command, b"").await
    };
    status("--tls-ca ca --tls-cert cert --tls-key key").await.ok();
    status("--tls-ca ca").await.assert_exit_code(2);
    status("--tls-cert cert --tls-key key").await.assert_exit_code(2);
    status("--tls-ca nowhere").await.assert_error("nowhere");
    status("--tls-ca ca --tls-cert cert").await.assert_error("--tls-key");
}

#[tokio::test]
async fn completions_need_no_server() {
    for shell in ["bash", "ZSH", "fish"] {
        assert!(
            run(command("", &format!("completions {shell}")), b"").await.ok().contains("dry-run")
        );
    }
}
