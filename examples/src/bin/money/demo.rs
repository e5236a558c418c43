//! Injects the faults, and tracks the expected balances to check the database against.

use std::process::Command;
use std::time::UNIX_EPOCH;

use ackwell_examples::wait_until;
use ackwell_postgres::sqlx::{self, PgPool};
use ackwell_postgres::{migrate, resend, status};
use ackwell_testing::{Postgres, Process, Server, redis};
use anyhow::{Result, ensure};

use crate::bank::{self, Transfer};

const ACCOUNT_COUNT: i32 = 5;
const OPENING_CENTS: i64 = 1_000_000;
const TRANSFERS_PER_ROUND: i32 = 100;
const ROLES: [&str; 4] = ["worker", "worker", "relay", "relay"];

pub async fn run() -> Result<()> {
    let postgres = Postgres::start_with(&["fsync=off"]).await?;
    let mut redis = Server::start_with(&["--appendonly", "yes", "--appendfsync", "always"]).await?;
    let mut balances = ExpectedBalances::open(PgPool::connect(&postgres.url()).await?).await?;
    let (program, redis_url) = (std::env::current_exe()?, redis.url());
    let start = |role: &str| {
        let mut command = Command::new(&program);
        command.arg(role).env("DATABASE_URL", postgres.url()).env("REDIS_URL", &redis_url);
        Process::spawn(command)
    };
    let mut running = ROLES.into_iter().map(start).collect::<Result<Vec<_>, _>>()?;

    for (index, role) in ROLES.into_iter().enumerate() {
        balances.send_round().await?;
        balances
            .wait_until_credited(balances.sent_count - i64::from(TRANSFERS_PER_ROUND) + 10)
            .await?;
        running[index].kill()?;
        println!("killed a {role} with SIGKILL");
        running[index] = start(role)?;
    }

    redis.kill().await?;
    running.clear();
    balances.send_round().await?;
    println!(
        "killed Redis and every process, and {TRANSFERS_PER_ROUND} more transfers were made meanwhile"
    );
    redis.restart().await?;
    running.extend([start("relay")?, start("relay")?]);
    wait_until("the outbox is empty", async || {
        Ok(status(&balances.pool).await?.waiting.is_empty())
    })
    .await?;

    redis::cmd("FLUSHALL").exec_async(&mut redis.connection().await?).await?;
    let resent = resend(&balances.pool, UNIX_EPOCH, None).await?;
    println!("wiped Redis, and resent all {resent} transfers, credited or not");
    running.extend([start("worker")?, start("worker")?]);
    balances.wait_until_credited(balances.sent_count).await?;
    balances.check().await
}

struct ExpectedBalances {
    pool: PgPool,
    cents: Vec<i64>,
    attempted_count: i32,
    sent_count: i64,
}

impl ExpectedBalances {
    async fn open(pool: PgPool) -> Result<Self> {
        migrate(&pool).await?;
        sqlx::query("CREATE TABLE accounts (id integer PRIMARY KEY, cents bigint)")
            .execute(&pool)
            .await?;
        let open = sqlx::query("INSERT INTO accounts SELECT generate_series(0, $1 - 1), $2");
        open.bind(ACCOUNT_COUNT).bind(OPENING_CENTS).execute(&pool).await?;
        Ok(Self {
            pool,
            cents: vec![OPENING_CENTS; ACCOUNT_COUNT as usize],
            attempted_count: 0,
            sent_count: 0,
        })
    }

    /// One transfer in 25 exceeds the balance, and is rolled back.
    async fn send_round(&mut self) -> Result<()> {
        let target_count = self.sent_count + i64::from(TRANSFERS_PER_ROUND);
        while self.sent_count < target_count {
            self.attempted_count += 1;
            let n = self.attempted_count;
            let cents = if n % 25 == 0 { OPENING_CENTS * 10 } else { i64::from(n) };
            let transfer =
                Transfer { from: n % ACCOUNT_COUNT, to: (n + 1 + n % 3) % ACCOUNT_COUNT, cents };
            if bank::send_transfer(&self.pool, &transfer).await? {
                self.cents[transfer.from as usize] -= cents;
                self.cents[transfer.to as usize] += cents;
                self.sent_count += 1;
            }
        }
        Ok(())
    }

    async fn wait_until_credited(&self, count: i64) -> Result<()> {
        let credited = || sqlx::query_scalar::<_, i64>("SELECT count(*) FROM ackwell_inbox");
        wait_until("transfers are credited", async || {
            Ok(credited().fetch_one(&self.pool).await? >= count)
        })
        .await
    }

    async fn check(&self) -> Result<()> {
        let balances = sqlx::query_scalar("SELECT cents FROM accounts ORDER BY id");
        let balances: Vec<i64> = balances.fetch_all(&self.pool).await?;
        ensure!(balances == self.cents, "the balances are {balances:?}, not {:?}", self.cents);
        let rolled_back_count = i64::from(self.attempted_count) - self.sent_count;
        println!(
            "{} transfers were credited once each, and {rolled_back_count} were rolled back",
            self.sent_count
        );
        println!("Every balance is exact: {balances:?}");
        Ok(())
    }
}
