//! The derives generate the expected impls, and one readable error for each invalid input.
//!
//! After changing a message, run with `TRYBUILD=overwrite` and review the `.stderr` files.

use std::fs;
use std::marker::PhantomData;
use std::time::Duration;

use ackwell::Format;
use ackwell::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "orders", name = "order.placed")]
struct Placed {
    id: u64,
}

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "refunds", alias = "refund.v1", format = "json")]
#[message(name = "refund", alias = "refund.v2")]
enum Refund {
    Full,
    Part { cents: u64 },
}

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "mail", name = "envelope", format = "msgpack")]
struct Envelope<T, Marker = ()>
where
    T: Clone,
{
    body: T,
    marker: PhantomData<Marker>,
}

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "hooks", name = "hook")]
struct Hook {
    #[message(key)]
    tenant: String,
    #[message(id)]
    number: u64,
}

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "visits", name = "visit")]
struct Visit<T>(u8, #[message(id, key)] T);

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "receipts", name = "receipt")]
struct Receipt(#[message(id)] u64);

#[derive(Handler)]
#[handler(message = Placed, group = "plain")]
struct Plain;

#[derive(Handler)]
#[handler(message = Placed, message = self::Refund, group = "tuned", concurrency = 3)]
#[handler(max_attempts = 7, backoff = "250ms..1m 30s", timeout = "2h", lease = "1500ms")]
#[handler(start = "new", ignore = "order.viewed", ignore = "*")]
struct Tuned;

#[derive(Handler)]
#[handler(message = Envelope<T, ()>, group = "relay", backoff = "5s", start = "oldest")]
struct Relay<T: Clone>(PhantomData<T>);

#[derive(Handler)]
#[handler(message = Hook, group = "rate-limited", once = "24h", rate = "32/s", rate_per_key = "5/min")]
#[handler(dead_letters_of = "billing")]
struct RateLimited;

#[derive(Handler)]
#[handler(message = Hook, group = "writer", batch_wait = "20ms", batch = 100)]
struct Writer;

#[derive(Handler)]
#[handler(message = Hook, message = Visit<T>, group = "counter", batch = 10, rate_per_key = "1/s")]
struct Counter<T>(PhantomData<T>);

impl HandleBatch<Hook> for Writer {
    async fn handle_batch(&self, _: &[Delivery<Hook>]) -> Outcome {
        Ok(())
    }
}

impl<M: Sync> HandleBatch<M> for Counter<u8> {
    async fn handle_batch(&self, _: &[Delivery<M>]) -> Outcome {
        Ok(())
    }
}

macro_rules! impl_handle {
    ($($handler:ty: $message:ty),*) => {$(
        impl Handle<$message> for $handler {
            async fn handle(&self, _: $message, _: &Context) -> Outcome {
                Ok(())
            }
        }
    )*};
}

impl_handle!(Plain: Placed, Tuned: Placed, Tuned: Refund, Relay<String>: Envelope<String>);
impl_handle!(RateLimited: Hook);

fn get_names<M: Message>() -> (&'static str, &'static str, &'static [&'static str]) {
    (M::STREAM, M::NAME, M::ALIASES)
}

fn get_marked_values<M: Message>(message: M) -> (Option<String>, Option<String>, bool) {
    (message.message_id(), message.message_key(), M::KEYED)
}

#[test]
fn message_is_msgpack_with_no_aliases_by_default() {
    assert_eq!(get_names::<Placed>(), ("orders", "order.placed", &[][..]));
    assert_eq!(Placed::FORMAT, Format::Msgpack);
}

#[test]
fn attribute_lines_merge() {
    assert_eq!(get_names::<Refund>(), ("refunds", "refund", &["refund.v1", "refund.v2"][..]));
    assert_eq!(Refund::FORMAT, Format::Json);
}

#[test]
fn generic_message_needs_serde_only_for_what_it_stores() {
    struct NoSerde;
    assert_eq!(get_names::<Envelope<u8, NoSerde>>(), ("mail", "envelope", &[][..]));
}

#[test]
fn marked_fields_provide_the_id_and_the_key() {
    let hook = Hook { tenant: "acme".into(), number: 7 };
    assert_eq!(get_marked_values(hook), (Some("7".into()), Some("acme".into()), true));
}

#[test]
fn message_has_only_the_id_or_key_that_it_marks() {
    assert_eq!(get_marked_values(Placed { id: 7 }), (None, None, false));
    assert_eq!(get_marked_values(Receipt(7)), (Some("7".into()), None, false));
}

#[test]
fn one_field_of_any_display_type_can_be_both_id_and_key() {
    assert_eq!(get_marked_values(Visit(0, 'x')), (Some("x".into()), Some("x".into()), true));
}

#[test]
fn handler_keeps_the_defaults_that_it_does_not_name() {
    assert_eq!(Plain::settings(), Settings::new("plain"));
}

#[test]
fn each_handler_key_reaches_its_setting() {
    assert_eq!(
        Tuned::settings(),
        Settings::new("tuned")
            .concurrency(3)
            .max_attempts(7)
            .backoff(Backoff::exponential(Duration::from_millis(250), Duration::from_secs(90)))
            .timeout(Duration::from_secs(7_200))
            .lease(Duration::from_millis(1_500))
            .start(Start::New)
            .ignore("order.viewed")
            .ignore("*"),
    );
    assert_eq!(
        RateLimited::settings(),
        Settings::new("rate-limited")
            .once(Duration::from_secs(86_400))
            .rate(Rate::per_second(32))
            .rate_per_key(Rate::per_minute(5))
            .dead_letters_of("billing"),
    );
}

#[test]
fn flow_control_attributes_call_their_setters() {
    #[derive(Handler)]
    #[handler(message = Hook, group = "senders", global_concurrency = 20, concurrency_per_key = 5)]
    #[handler(fair, circuit_breaker, circuit_breaker_per_key)]
    struct Sender;
    impl_handle!(Sender: Hook);

    let expected = Settings::new("senders")
        .global_concurrency(20)
        .concurrency_per_key(5)
        .fair(true)
        .circuit_breaker(CircuitBreaker::new())
        .circuit_breaker_per_key(CircuitBreaker::new());
    assert_eq!(Sender::settings(), expected);
}

#[test]
fn batch_handler_needs_only_handle_batch() {
    let wait = Duration::from_millis(20);
    assert_eq!(Writer::settings(), Settings::new("writer").batch(100).batch_wait(wait));
    assert_eq!(
        Counter::<u8>::settings(),
        Settings::new("counter").batch(10).rate_per_key(Rate::per_second(1))
    );
}

#[test]
fn rate_is_a_count_over_a_unit_or_a_duration() {
    macro_rules! assert_rates {
        ($($text:literal => $count:literal in $ms:literal,)*) => {$({
            #[derive(Handler)]
            #[handler(message = Placed, group = "limited", rate = $text)]
            struct Limited;
            impl_handle!(Limited: Placed);

            let rate = Rate::new($count, Duration::from_millis($ms));
            assert_eq!(Limited::settings(), Settings::new("limited").rate(rate), $text);
        })*};
    }
    assert_rates! {
        "100/s" => 100 in 1_000,
        "5/min" => 5 in 60_000,
        "5/m" => 5 in 60_000,
        "1000/h" => 1_000 in 3_600_000,
        "10/30s" => 10 in 30_000,
        "100 / second" => 100 in 1_000,
        "2/S" => 2 in 1_000,
        "3/Min" => 3 in 60_000,
        "4 / 2 HOURS" => 4 in 7_200_000,
        "1/250MS" => 1 in 250,
    }
}

#[test]
fn generic_handler_needs_handle_only_for_the_parameters_in_use() {
    let backoff = Backoff::fixed(Duration::from_secs(5));
    assert_eq!(
        Relay::<String>::settings(),
        Settings::new("relay").backoff(backoff).start(Start::Oldest)
    );
}

#[test]
fn each_invalid_input_has_exactly_one_error() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");

    // Overwriting the expected output must not admit a secondary error.
    for file in fs::read_dir("tests/ui").unwrap() {
        let path = file.unwrap().path().with_extension("stderr");
        let output = fs::read_to_string(&path).unwrap();
        let reports =
            output.lines().filter(|line| line.starts_with("error") || line.starts_with("warning"));
        assert_eq!(reports.count(), 1, "{}", path.display());
    }
}
