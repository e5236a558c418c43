use ackwell::prelude::*;
use ackwell_postgres::Outbox;
use ackwell_postgres::sqlx::PgPool;
use ackwell_testing::{PgBouncer, Postgres, Process, eventually};

use crate::fixture::Fixture;

#[derive(Message, serde::Serialize, serde::Deserialize)]
#[message(stream = "notes", name = "note")]
struct Note(u32);

#[tokio::test]
async fn outbox_is_migrated_inspected_relayed_and_resent() {
    let (fixture, mut postgres) =
        (Fixture::start().await, Postgres::start_with(&["fsync=off"]).await.unwrap());
    let pooler = PgBouncer::start(&postgres, 2).await.unwrap();
    let url = postgres.url();
    let build_command_line = |arguments| format!("outbox {arguments} --database-url {url}");
    let pooler_url = pooler.url();
    let run_outbox = async |arguments| {
        fixture.run(&format!("outbox {arguments} --database-url {pooler_url}")).await
    };
    run_outbox("status").await.assert_error("ackwell outbox migrate");
    run_outbox("migrate").await.ok();

    let mut tx = PgPool::connect(&url).await.unwrap().begin().await.unwrap();
    Outbox::new().publish_all(&mut tx, &[Note(1), Note(2)]).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(run_outbox("status --json").await.json()[0]["rows"], 2);
    assert!(run_outbox("status").await.ok().contains("notes"));

    let _relay = Process::spawn(fixture.command(&build_command_line("relay"))).unwrap();
    let is_sent = async || run_outbox("status").await.stderr.contains("Every row has been sent");
    eventually("the rows are sent", is_sent).await;
    fixture.redis::<()>(&["FLUSHALL"]).await;
    assert_eq!(run_outbox("resend --since 1h --dry-run").await.ok(), "Would resend 2 rows.\n");
    run_outbox("resend --since 1h").await.assert_error("--yes");
    assert_eq!(run_outbox("resend --since 1h --stream other --json").await.json()[0]["resent"], 0);
    assert_eq!(run_outbox("resend --since now --json").await.json()[0]["resent"], 0);
    assert_eq!(run_outbox("resend --since 1h --yes --json").await.json()[0]["resent"], 2);
    eventually("the messages are restored", async || {
        fixture.redis::<u64>(&["XLEN", "shop:notes"]).await == 2
    })
    .await;

    let (_, address) = url.split_once('@').unwrap();
    for (invalid_url, cause) in [
        (format!("postgres://postgres:hunter2@{address}"), "password authentication failed"),
        (format!("redis://:hunter2@{address}"), "must look like"),
        (format!("postgres://postgres:hunter2#@{address}"), "must look like"),
    ] {
        let output = fixture.run(&format!("outbox status --database-url {invalid_url}")).await;
        assert!(!output.stderr.contains("hunter2"));
        output.assert_error(cause);
    }
    fixture.run("outbox status").await.assert_error("DATABASE_URL");
    postgres.kill().await.unwrap();
    fixture.run(&build_command_line("status")).await.assert_error("Cannot connect to PostgreSQL");
}
