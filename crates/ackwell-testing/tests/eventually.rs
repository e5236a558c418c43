//! Tests polling and the timeout of `eventually`.

use ackwell_testing::eventually;

#[tokio::test]
async fn polls_until_condition_is_true() {
    let mut polls = 0;
    eventually("the third poll", async || {
        polls += 1;
        polls == 3
    })
    .await;
    assert_eq!(polls, 3);
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "timed out after 60s waiting for: an answer")]
async fn times_out_when_condition_hangs() {
    eventually("an answer", async || std::future::pending().await).await;
}
