//! An order that is not paid within 30 minutes is closed. Paying cancels its timer, and a customer
//! can ask for more time. The harness skips the waiting.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ackwell::prelude::*;
use ackwell_testing::Harness;
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Message, Serialize, Deserialize)]
#[message(stream = "deadlines", name = "order.payment-due")]
struct PaymentDue {
    #[message(id)]
    order: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Unpaid,
    Paid,
    Closed,
}

#[derive(Clone, Handler)]
#[handler(message = PaymentDue, group = "closing")]
struct Shop {
    client: Client,
    orders: Arc<Mutex<BTreeMap<u32, State>>>,
}

impl Shop {
    async fn place_order(&self, order: u32) -> Result<()> {
        self.orders.lock().await.insert(order, State::Unpaid);
        self.client.publish(&PaymentDue { order }).delay(30 * MINUTE).await?;
        Ok(())
    }

    /// Simulates `UPDATE orders SET state = $2 WHERE id = $1 AND state = 'unpaid'`. A payment can
    /// race its timer, and this update, not the cancel, resolves the race.
    async fn set_state_if_unpaid(&self, order: u32, state: State) -> bool {
        let mut orders = self.orders.lock().await;
        let unpaid = orders.get_mut(&order).filter(|state| **state == State::Unpaid);
        unpaid.map(|unpaid| *unpaid = state).is_some()
    }

    /// Returns whether the payment arrived before the deadline.
    async fn pay_order(&self, order: u32) -> Result<bool> {
        let is_in_time = self.set_state_if_unpaid(order, State::Paid).await;
        self.client.cancel::<PaymentDue>(&order.to_string()).await?;
        Ok(is_in_time)
    }

    async fn extend_deadline(&self, order: u32, time: Duration) -> Result<bool> {
        let due_at = SystemTime::now() + time;
        Ok(self.client.reschedule::<PaymentDue>(&order.to_string(), due_at).await?)
    }

    async fn print_orders(&self, label: &str) {
        println!("{label}: {:?}", self.orders.lock().await);
    }
}

impl Handle<PaymentDue> for Shop {
    async fn handle(&self, PaymentDue { order }: PaymentDue, _: &Context) -> Outcome {
        if !self.set_state_if_unpaid(order, State::Closed).await {
            println!("order {order} was paid as its timer fired, and stays paid");
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut harness = Harness::start().await?;
    let shop = Shop { client: harness.client().clone(), orders: Arc::default() };
    harness.run(Worker::new(&shop.client).handler(shop.clone())).await?;
    for order in 1..=4 {
        shop.place_order(order).await?;
    }

    harness.advance(20 * MINUTE).await?;
    ensure!(shop.pay_order(1).await? && shop.extend_deadline(2, 25 * MINUTE).await?);
    // Order 4 is paid, and its cancel comes too late.
    shop.set_state_if_unpaid(4, State::Paid).await;
    shop.print_orders("after 20 minutes").await;

    harness.advance(10 * MINUTE).await?;
    shop.print_orders("after 30 minutes").await;
    ensure!(!shop.pay_order(3).await?);
    println!("order 3 is paid too late, and gets a refund");

    harness.advance(15 * MINUTE).await?;
    shop.print_orders("after 45 minutes").await;
    Ok(())
}
