use ackwell::prelude::*;

#[derive(Message, serde::Serialize, serde::Deserialize)]
#[message(stream = "orders", name = "order.placed")]
struct Order(#[message(key)] u64);

#[derive(Handler)]
#[handler(message = Order, group = "billing", concurrency_per_key = 0)]
struct Billing;

impl Handle<Order> for Billing {
    async fn handle(&self, _: Order, _: &Context) -> Outcome {
        Ok(())
    }
}

fn _run(client: &Client, billing: Billing) {
    let _ = Worker::new(client).handler(billing);
}

fn main() {}
