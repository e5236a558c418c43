//! An order that reserves its stock, waits a day for payment, charges and ships, or compensates.

use std::time::Duration;

use ackwell::prelude::*;
use ackwell_testing::Harness;
use anyhow::Result;
use serde::{Deserialize, Serialize};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "orders", name = "order.place", output = String, job_retention = "7d")]
struct PlaceOrder {
    #[message(id)]
    id: u64,
}

#[derive(Serialize, Deserialize)]
struct Payment {
    is_card_valid: bool,
}

#[derive(Handler)]
#[handler(job = PlaceOrder, group = "checkout")]
struct Checkout;

impl HandleJob<PlaceOrder> for Checkout {
    async fn handle_job(&self, PlaceOrder { id }: PlaceOrder, cx: &JobContext) -> Outcome<String> {
        cx.run_step("reserve", call_service(id, "reserved")).await?;
        let Some(payment) = cx.wait_for_signal::<Payment>("payment", DAY).await? else {
            cx.run_step("release", call_service(id, "released")).await?;
            return Ok("not paid within a day".into());
        };
        if let Err(failure) = cx.run_step("charge", charge_card(id, payment)).await {
            if failure.is_permanent() {
                cx.run_step("release", call_service(id, "released")).await?;
            }
            return Err(failure);
        }
        cx.run_step("ship", call_service(id, "shipped")).await?;
        Ok("on its way".into())
    }
}

/// Stands for a call to another service.
async fn call_service(id: u64, action: &str) -> Outcome {
    println!("order {id}: {action}");
    Ok(())
}

async fn charge_card(id: u64, payment: Payment) -> Outcome {
    if !payment.is_card_valid {
        return Err(Failure::permanent("the card was declined"));
    }
    call_service(id, "charged").await
}

#[tokio::main]
async fn main() -> Result<()> {
    // The harness skips the day. With a plain `Client`, the workflow is the same.
    let mut harness = Harness::start().await?;
    let client = harness.client().clone();
    harness.run(Worker::new(&client).handler(Checkout)).await?;

    for (id, is_card_valid) in [(1, Some(true)), (2, None), (3, Some(false))] {
        client.publish(&PlaceOrder { id }).await?;
        let order = client.job::<PlaceOrder>(id);
        harness.advance(DAY / 2).await?;
        if let Some(is_card_valid) = is_card_valid {
            order.send_signal("payment", &Payment { is_card_valid }).await?;
        }
        match harness.wait_for_job(&order).await {
            Ok(output) => println!("order {id} is {output}"),
            Err(error) => println!("order {id}: {error}"),
        }
    }

    println!("Replaying the dead letter of order 3, which charges and releases nothing.");
    let letters = harness.dead_letters("orders", "checkout").await?;
    client.dead_letters("orders", "checkout").replay([letters[0].position()]).await?;
    if let Err(error) = harness.wait_for_job(&client.job::<PlaceOrder>(3)).await {
        println!("order 3: {error}");
    }
    Ok(())
}
